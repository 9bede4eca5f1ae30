# The page of "podwayctl map". Only its checks need Node.js; the build embeds its files as they are.

MAP := daemon/internal/ctl/observe/flowmap

.PHONY: map-tools lint-map test-map

map-tools:
	scripts/node-modules $(MAP)

lint: lint-map
lint-map: map-tools
	cd $(MAP) && node_modules/.bin/eslint . && node_modules/.bin/tsc

test-map: map-tools ## Use the map in headless Chromium; SCREENSHOTS=FOLDER keeps pictures of it
	@tool=$$(scripts/tool chromium) && set -x && \
		CHROMIUM=$$tool SCREENSHOTS='$(abspath $(SCREENSHOTS))' go test -tags bench -count=1 -run Chromium $(TESTFLAGS) ./$(MAP)

.PHONY: screenshot
screenshot: build ## Take docs/map.png anew from the demo; needs root
	mkdir -p dist && bin/podwayctl demo --map dist/map.html
	$$(scripts/tool chromium) --headless --no-sandbox --disable-gpu --disable-background-networking \
		--disable-component-update --user-data-dir=dist/chromium --window-size=1360,640 --force-device-scale-factor=1.5 \
		--screenshot=docs/map.png dist/map.html
