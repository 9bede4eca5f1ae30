# The cnitool walk-through pings.
TEST_TOOLS += ping
