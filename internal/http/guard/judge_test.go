package guard

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ginonce/ginonce/middleware"
)

func TestJudge(t *testing.T) {
	const (
		done, rejected, notStarted, inDoubt = middleware.Done, middleware.Rejected, middleware.NotStarted, middleware.InDoubt
		// What retries can get.
		kept, notKept, none = "kept", "not kept", "none"
	)
	says := func(verdict middleware.Verdict) *reading { return &reading{verdict: verdict} }
	for name, row := range map[string]struct {
		status  int
		reading *reading // of WithVerdict
		facts   facts

		verdict, shown middleware.Verdict
		answer, cause  string // cause is part of the Failure or the Mistake
	}{
		"201": {201, nil, facts{}, done, done, kept, ""},
		"402": {402, nil, facts{}, rejected, rejected, kept, ""},
		"429": {429, nil, facts{}, notStarted, notStarted, kept, ""},
		"502": {502, nil, facts{}, inDoubt, inDoubt, kept, "answered 502"},

		"not run":          {0, nil, facts{notRun: true}, notStarted, inDoubt, none, ""},
		"a panic":          {0, nil, facts{panicked: true, allowRetry: true}, inDoubt, inDoubt, none, "panicked"},
		"a lost context":   {0, nil, facts{contextLost: true, allowRetry: true}, inDoubt, inDoubt, none, "was reset"},
		"an inner refusal": {200, nil, facts{innerRefusal: true}, notStarted, notStarted, none, ""},

		"AllowRetry":            {502, nil, facts{allowRetry: true}, notStarted, inDoubt, kept, ""},
		"an inconsistency":      {201, nil, facts{inconsistency: "too short"}, inDoubt, done, none, "too short"},
		"only an error":         {200, nil, facts{silent: true, unsent: true, leftError: true}, inDoubt, inDoubt, notKept, "left an error"},
		"a 404 and an error":    {404, nil, facts{unsent: true, leftError: true}, rejected, rejected, notKept, ""},
		"too large":             {200, nil, facts{tooLarge: true}, done, done, notKept, ""},
		"hijacked":              {200, nil, facts{hijacked: true}, done, done, notKept, ""},
		"silence":               {200, nil, facts{silent: true, unsent: true}, done, done, kept, ""},
		"late silence":          {200, nil, facts{silent: true, unsent: true, late: true}, inDoubt, done, kept, "deadline"},
		"a late success":        {201, nil, facts{late: true}, done, done, kept, ""},
		"half an upload":        {400, nil, facts{uploadCut: true}, notStarted, rejected, kept, ""},
		"done, and client gone": {201, nil, facts{uploadCut: true}, done, done, kept, ""},

		"a rejection in a 200":    {200, says(rejected), facts{}, rejected, rejected, kept, ""},
		"the same, of no body":    {200, says(rejected), facts{unsent: true}, inDoubt, inDoubt, kept, "answered 200"},
		"the same, of half":       {200, &reading{rejected, true}, facts{}, inDoubt, inDoubt, kept, "answered 200"},
		"a success, of half":      {200, &reading{done, true}, facts{}, done, done, kept, ""},
		"a verdict that is none":  {200, says(9), facts{}, inDoubt, inDoubt, kept, "answered 200"},
		"outer middleware: waits": {200, nil, facts{outer: outerPending}, done, done, kept, ""},
		"outer: a success":        {200, says(inDoubt), facts{outer: outerRewrote, outerReading: *says(done)}, done, done, notKept, ""},
		"outer: a rejection":      {200, nil, facts{outer: outerRewrote, outerReading: *says(rejected)}, inDoubt, rejected, notKept, "with a failure"},
		"outer: over a failure":   {502, nil, facts{outer: outerRewrote, outerReading: *says(done)}, inDoubt, inDoubt, notKept, "answered 502"},
		"outer: stalled":          {200, nil, facts{outer: outerStalled}, inDoubt, inDoubt, notKept, "too long"},
		"outer: stalled on a 404": {404, nil, facts{outer: outerStalled}, rejected, rejected, notKept, ""},

		"InTx":                 {201, nil, facts{inTx: true}, done, done, kept, ""},
		"InTx, AllowRetry":     {201, nil, facts{inTx: true, allowRetry: true}, notStarted, done, kept, "AllowRetry"},
		"InTx, too large":      {201, nil, facts{inTx: true, tooLarge: true}, notStarted, done, notKept, "WithMaxResponse"},
		"InTx, a large 402":    {402, nil, facts{inTx: true, tooLarge: true}, rejected, rejected, notKept, ""},
		"InTx, outer success":  {200, nil, facts{inTx: true, outer: outerRewrote, outerReading: *says(done)}, notStarted, done, notKept, "outer middleware"},
		"InTx, large recovery": {200, nil, facts{inTx: true, tooLarge: true, recovery: true}, done, done, notKept, ""},

		"recovery: found":                  {200, nil, facts{recovery: true}, done, done, kept, ""},
		"recovery: 404":                    {404, nil, facts{recovery: true}, inDoubt, rejected, none, "answered 404"},
		"recovery: silence":                {200, nil, facts{recovery: true, silent: true}, inDoubt, done, none, "no usable answer"},
		"recovery: AllowRetry":             {200, nil, facts{recovery: true, allowRetry: true}, inDoubt, done, none, "answered 200"},
		"recovery: Reject":                 {402, nil, facts{recovery: true, reject: true}, rejected, rejected, kept, ""},
		"recovery: an inconsistent Reject": {402, nil, facts{recovery: true, reject: true, inconsistency: "too short"}, inDoubt, rejected, none, "no usable answer"},
		"recovery: RunAgain":               {200, nil, facts{recovery: true, silent: true, runAgain: true}, notStarted, inDoubt, none, ""},
		"recovery: RunAgain, 500":          {500, nil, facts{recovery: true, runAgain: true}, inDoubt, inDoubt, none, "answered 500"},
		"recovery: RunAgain, Reject":       {200, nil, facts{recovery: true, silent: true, runAgain: true, reject: true}, inDoubt, done, none, "no usable answer"},
		"recovery: RunAgain, error":        {200, nil, facts{recovery: true, silent: true, runAgain: true, leftError: true}, inDoubt, inDoubt, none, "no usable answer"},
	} {
		t.Run(name, func(t *testing.T) {
			f := row.facts
			f.answer, f.reading.verdict = &Answer{Status: row.status}, middleware.ByStatus(row.status)
			if row.reading != nil {
				f.reading = *row.reading
			}
			e, answer := judge(f), kept
			if e.Answer == nil {
				answer = none
			} else if e.NotKept != "" {
				answer = notKept
			}
			assert.Equal(t, []any{row.verdict, row.shown, row.answer}, []any{e.Verdict, e.Shown, answer})
			assert.Contains(t, e.Failure+e.Mistake, row.cause)
			assert.Equal(t, row.cause == "", e.Failure+e.Mistake == "")
			assert.Equal(t, f.outer == outerPending, e.Pending)
			assert.Equal(t, row.cause == "was reset" || row.cause == "too long", e.Unanswered)
		})
	}
}
