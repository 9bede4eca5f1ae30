package plan

// Paths lists every Path, for loops.
var Paths = [...]Path{Direct, Tunnelled, Encrypted, NoPath}
