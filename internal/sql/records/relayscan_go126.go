//go:build !go1.27

package records

const driversScan = false
