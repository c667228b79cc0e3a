package record

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/digest"
)

// Provider is where a record stands in its fixed sequence of provider keys.
//
// A payment provider replays its first answer to a key, even a decline. So after a decline
// the next attempt needs the next key. But a key that has been in doubt may have charged,
// and only with the same key will the provider notice a repeat.
type Provider struct {
	Seed     string // a fingerprint, perhaps with the store's namespace mixed in
	KeyIndex int    // of the latest attempt's key
	Spent    bool   // the next attempt takes the next key
	Doubted  bool   // an attempt with this key has been in doubt
	Round    int    // how often the steps were started over
}

// Key returns the provider key of the work under id.
func (p Provider) Key(id string) string {
	if p.KeyIndex == 0 {
		return digest.Hex("provider", id, p.Seed)
	}
	return digest.Hex("provider", id, p.Seed, strconv.Itoa(p.KeyIndex))
}

// StepKey returns the provider key of one of the work's steps.
func (p Provider) StepKey(id string, step Step) string {
	return digest.Hex("step", id, p.Seed, strconv.Itoa(p.Round), step.Name, strconv.Itoa(step.KeyIndex))
}

// next returns the place of an attempt that follows one without effect, perhaps with another payload.
func (p Provider) next(seed string, steps []Step) Provider {
	if p.Spent {
		p.KeyIndex, p.Spent, p.Doubted = p.KeyIndex+1, false, false
	}
	if !p.Doubted && !slices.ContainsFunc(steps, func(s Step) bool { return s.Doubted }) {
		p.Seed = seed
	}
	return p
}

// mixedMark starts a seed that has a namespace mixed in. No fingerprint has it.
const mixedMark = "+"

func isMixed(seed string) bool { return strings.HasPrefix(seed, mixedMark) }

// MixSeed gives w the seed of new records in a namespace.
func (w *Work) MixSeed(namespace string) {
	if isMixed(w.Seed) {
		return
	}
	w.unmixedSeed = w.Seed
	if namespace != "" {
		w.Seed = mixedMark + Fingerprint(digest.Of("namespace", namespace, w.Seed))
	}
}

// seedAfter returns w's seed in place of a stored one. A record that began without the namespace keeps its keys.
func (w *Work) seedAfter(stored Provider) string {
	if isMixed(stored.Seed) {
		return w.Seed
	}
	return w.unmixedSeed
}

func (p Provider) hasMoved() bool { return p.KeyIndex > 0 || p.Spent || p.Round > 0 }
