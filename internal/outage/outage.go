// Package outage has the errors by which any store says that it could not serve a call.
package outage

import (
	"errors"
	"fmt"
)

var (
	// ErrUnavailable wraps every failure of a store or of the way to it.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrClosed is the ErrUnavailable that will not pass.
	ErrClosed = fmt.Errorf("%w: it is closed", ErrUnavailable)
	// ErrOverloaded is the ErrUnavailable of a call that was not sent, because too many others wait.
	ErrOverloaded = fmt.Errorf("%w: too many calls are queued", ErrUnavailable)
)
