package simulation_test

import (
	"slices"

	"github.com/ginonce/ginonce/component/once"
)

// code is one version of the handler: its steps in order, by name.
type code struct {
	steps    []string
	formerly bool // its renamed step says so
	added    bool // its added step says so
}

// options has what the code says of a step that it has changed.
func (c code) options(name string) []once.Option {
	switch {
	case name != effectOf(name) && c.formerly:
		return []once.Option{once.Formerly(effectOf(name))}
	case name == addedStep && c.added:
		return []once.Option{once.Added()}
	}
	return nil
}

// oldNames has the renamed steps. An effect goes by its step's old name.
var oldNames = map[string]string{"pay": "charge", "deliver": "ship", "book": "order"}

func effectOf(name string) string {
	if old, renamed := oldNames[name]; renamed {
		return old
	}
	return name
}

const addedStep = "screen"

var oldCode = code{steps: []string{"order", "charge", "points", "ship", "mail"}}

// deploy is a change of the handler. While faults last, old and new servers take retries in any order.
type deploy struct {
	kind    string
	code    code
	cures   []code // afterwards, retries take turns at these
	removed string // the step that an operator then forgets
}

var deploys = []deploy{
	{kind: "none", code: oldCode, cures: []code{oldCode}},
	renaming("pay", false), renaming("deliver", false), renaming("book", false), renaming("pay", true),
	removing("order"), removing("mail"), adding(false), adding(true), swapping(0, 1), swapping(1, 2),
}

func renaming(name string, declared bool) deploy {
	steps := slices.Clone(oldCode.steps)
	steps[slices.Index(steps, oldNames[name])] = name
	changed := code{steps: steps, formerly: declared}
	return deploy{kind: "rename", code: changed, cures: []code{{steps: steps, formerly: true}, changed}}
}

func removing(name string) deploy {
	changed := code{steps: slices.DeleteFunc(slices.Clone(oldCode.steps), func(step string) bool { return step == name })}
	return deploy{kind: "remove", code: changed, cures: []code{changed}, removed: name}
}

func adding(declared bool) deploy {
	steps := slices.Insert(slices.Clone(oldCode.steps), 1, addedStep)
	return deploy{kind: "add", code: code{steps: steps, added: declared}, cures: []code{{steps: steps, added: true}}}
}

func swapping(i, j int) deploy {
	changed := code{steps: slices.Clone(oldCode.steps)}
	changed.steps[i], changed.steps[j] = changed.steps[j], changed.steps[i]
	return deploy{kind: "reorder", code: changed, cures: []code{changed, oldCode}}
}
