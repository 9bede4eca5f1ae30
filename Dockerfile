# The image that "make image" writes, for those who have a container engine.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN make binaries ARCHS="$TARGETARCH" VERSION="$VERSION"

FROM scratch
ARG TARGETARCH
ARG VERSION=dev
LABEL org.opencontainers.image.source=https://github.com/podway/podway \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION
COPY --from=build /src/dist/root/$TARGETARCH/ /
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/podwayd"]
