package record

import (
	"fmt"

	"github.com/ginonce/ginonce/internal/shape"
)

// Returns is what an operator needs to know to give work or a step its result. Work that has ended by itself has none.
type Returns struct {
	Shape       string // of the type that reads the result; see package shape
	Given       bool   // the result is an operator's
	DecodeError string // why the latest run could not read it
}

// given returns what goes with an operator's result, if that fits.
func (r Returns) given(result string) (Returns, error) {
	if err := shape.Check(r.Shape, result); err != nil {
		return r, fmt.Errorf("the work could not read this: %w", err)
	}
	return Returns{Shape: r.Shape, Given: true}, nil
}

// TakesResult reports whether an operator may give the step of unfinished work a result, or another one.
func (s Step) TakesResult() bool {
	return s.State != StepDone || s.Result == "" || s.Returns.Given || s.Returns.DecodeError != ""
}
