package main

import (
	"fmt"

	"github.com/ginonce/ginonce/component/once"
)

// scene is an order, what goes wrong with it, and how it must end.
type scene struct {
	Order
	trouble string
	killAt  string // the point at which its server dies, if it does
	script  script // for the provider
	ending  once.State
}

// badDays has the provider misbehave in each way that real ones do.
var badDays = []struct {
	item, trouble string
	script        script
	cause         error // of the abort; nil if the order is shipped
}{
	{inStock, "a 429", script{"charge": {turnsAway}}, nil},
	{inStock, "a decline", script{"charge": {declines}}, errDeclined},
	{inStock, "a decline is lost", script{"charge": {declines | losesAnswer}}, errDeclined},
	{inStock, "the charge is lost", script{"charge": {losesCall}}, nil},
	{inStock, "the charge lands late", script{"charge": {landsLate}}, nil},
	{inStock, "a timeout, a lag, a replay", script{"charge": {losesAnswer}, "find": {lags}}, nil},
	{inStock, "a timeout, a lag, a 429, the key forgotten", script{"charge": {losesAnswer, turnsAway | forgetsKey}, "find": {lags}}, nil},
	{soldOut, "the refund times out, a 429", script{"refund": {losesAnswer, turnsAway}}, errSoldOut},
}

func endingAfter(cause error) once.State {
	if cause != nil {
		return once.Aborted
	}
	return once.Done
}

func scenes() (all []scene) {
	newOrder := func(item string) Order { return Order{ID: fmt.Sprint("order-", len(all)), Item: item, Cents: 100} }
	kill := func(item string, ending once.State, points ...string) {
		for _, point := range points {
			all = append(all, scene{Order: newOrder(item), trouble: "killed " + point, killAt: point, ending: ending})
		}
	}
	forward := []string{"before reserve", "after reserve", "before charge", "after charge", "before ship", "after ship"}
	kill(inStock, once.Done, forward...)
	kill(inStock, once.Done, "before the answer")
	kill(soldOut, once.Aborted, forward...)
	kill(soldOut, once.Aborted, "before refund", "after refund", "before release", "after release", "before the answer")
	for _, day := range badDays {
		all = append(all, scene{Order: newOrder(day.item), trouble: day.trouble, script: day.script, ending: endingAfter(day.cause)})
	}
	return all
}
