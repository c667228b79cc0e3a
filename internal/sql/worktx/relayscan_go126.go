//go:build !go1.27

package worktx

const driversScan = false
