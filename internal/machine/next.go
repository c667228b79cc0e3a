package machine

import (
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// Next is the machine's answer to an event.
type Next struct {
	Do Action

	Write    Write       // for Store
	Step     record.Step // for LookUp, Start and the calls of a step, which take their provider key from it
	Name     string      // of the step that CallUndo takes back
	Text     string      // JSON: a result, or the input for CallJob and CollectUndos
	Deadline time.Time   // for the calls of a step, if their context is to end
	Err      error       // for Return
	// Owed, for LookUp and Start, means that the step gets a live context if the job's own code has ended the given one.
	Owed bool
	// Independent, for CallUndo, means that a panic counts as the undo's error.
	Independent bool
}

// Action is what the runner is to do.
type Action uint8

// The actions, and the event that must follow each.
const (
	Return       Action = iota // give Text and Err to the caller
	Store                      // carry Write out; then Written
	Skip                       // give the step's caller zero and nil
	Replay                     // decode Text for the step's caller; then Leave
	LookUp                     // ask the provider; then Leave, or Start if it has found nothing
	Start                      // make sure of the lease; then Start
	Call                       // make sure of the lease again; then Started, the step's function, and Leave
	CallInTx                   // open a transaction; then as for Call
	CallJob                    // run the job's function; then Returned
	CollectUndos               // the same, but a panic counts as its error
	CallUndo                   // run the undo of the step Name on Text; then Undone
)

// Write is a change to the store.
type Write struct {
	Kind   WriteKind
	Step   record.Step    // for SaveStep and CommitStep
	Record *record.Record // for Replace and CommitEnding
	Job    string         // the name, for Schedule
}

// WriteKind names a call of record.Claim, record.Tx or record.Scheduler.
type WriteKind uint8

// The kinds of write.
const (
	SaveStep WriteKind = iota + 1
	CommitStep
	RollBackStep
	Replace  // the running record as a whole
	Schedule // the entry of the record's job, due after a lease
	CommitEnding
	RollBackWork
)

// Report is a line for the log. The runner adds the record's id and label to its attributes.
type Report struct {
	Message string
	Attrs   []any
	Warning bool // otherwise it is an error
}

// Written is the event that a Write is over. After an error, the write may or may not have landed.
func (a *Attempt) Written(err error) Next {
	then := a.written
	if then == nil {
		return a.outOfOrder()
	}
	a.written = nil
	return then(err)
}

// TakeReports returns what is to be logged, once.
func (a *Attempt) TakeReports() (reports []Report) {
	reports, a.reports = a.reports, nil
	return reports
}

// write asks for a write, and has then decide what follows from its error.
func (a *Attempt) write(w Write, then func(error) Next) Next {
	a.written = then
	return Next{Do: Store, Write: w}
}

// save stores a step. The attempt remembers the step even if the write fails, so that its ending stores it.
func (a *Attempt) save(step *record.Step, then func(error) Next) Next {
	step.Serial++
	a.changed = true
	a.steps.put(*step)
	return a.write(Write{Kind: SaveStep, Step: *step}, then)
}

func (a *Attempt) report(message string, attrs ...any) {
	a.reports = append(a.reports, Report{Message: message, Attrs: attrs})
}

func (a *Attempt) warn(message string, attrs ...any) {
	a.reports = append(a.reports, Report{Message: message, Attrs: attrs, Warning: true})
}

func refuse(err error) Next { return Next{Err: err} }
