package record

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/ginonce/ginonce/internal/digest"
	"github.com/ginonce/ginonce/internal/report"
)

// maxChain bounds how many of the errors in a failure's tree are remembered.
const maxChain = 256

// KeptFailure is an error with which a step failed, or a job was aborted, in an earlier attempt.
type KeptFailure struct{ Text, Chain string }

// Keep returns err as a later attempt gets it.
func Keep(err error) KeptFailure { return KeptFailure{FailureText(err.Error()), ChainOf(err)} }

// FailureText returns what a record may hold of a failure's text.
func FailureText(text string) string { return clip(report.Redact(text), maxFailure) }

func (f KeptFailure) Error() string { return f.Text }

// Is matches the errors whose text the first failure had in its chain, so that the work takes the same branch again.
func (f KeptFailure) Is(target error) bool {
	if f.Chain == "" { // an earlier release kept only the text, in which wrapping has left colons
		text, part := ": "+f.Text+": ", fmt.Sprint(": ", target, ": ")
		return strings.Contains(text, part) || strings.Contains(text, report.Redact(part))
	}
	return slices.Contains(strings.Fields(f.Chain), digestOfText(target))
}

// ChainOf returns the Chain of a step that failed with err.
func ChainOf(err error) string {
	var digests []string
	for tree, seen := []error{err}, 0; len(tree) > 0 && seen < maxChain; tree, seen = tree[1:], seen+1 {
		switch wrapper := tree[0].(type) { //nolint:errorlint // this is the unwrapping
		case nil:
			continue
		case KeptFailure:
			digests = append(digests, strings.Fields(wrapper.Chain)...)
		case interface{ Unwrap() error }:
			tree = append(tree, wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			tree = append(tree, wrapper.Unwrap()...)
		}
		digests = append(digests, digestOfText(tree[0]))
	}
	slices.Sort(digests)
	return strings.Join(slices.Compact(digests), " ")
}

func digestOfText(err error) string {
	sum := digest.Of("error", fmt.Sprint(err)) // unlike Error, it survives a nil pointer
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}
