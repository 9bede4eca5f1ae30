package owned

// StoreFolder is the subfolder of the data folder that holds the leases.
const StoreFolder = "store"
