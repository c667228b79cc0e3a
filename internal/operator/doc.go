// Package operator serves whoever looks after work that did not end by itself: a person at the console, or a
// program that calls once.Watch, once.ListInDoubt or once.Settle. It runs none of that work; package runner does.
//
// An operator first has to find the work. There is one listing of unfinished records, which comes by the page
// (list.go), and Watch, InDoubt and the console all stand on it. Jobs that merely wait for a worker may be
// millions, so the listing leaves them out, and SurveyJobs reads them by name (jobs.go). A Survey joins the two for the
// console (survey.go). Watch goes through the listing in rounds, reports each record once, and hands it to the
// application's function (watch.go). Both see work as it is between its retries (retry.go).
//
// The operator then decides: to settle, forget, cancel or try now (decide.go). Each decision reads the record, asks
// package record what is to become of it, and swaps it, again and again until nothing has come in between. No decision
// touches a record while an attempt holds it. A decision that rests on an earlier reading carries an
// Expectation in its context, and fails if the record has changed since (expect.go).
package operator
