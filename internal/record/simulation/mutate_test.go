package simulation_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var mutate = flag.Bool("mutate", false, "take each main rule out, and see that the schedules then fail")

func TestTheSchedulesFailWithoutEachRule(t *testing.T) {
	if !*mutate {
		t.Skip("skipped: this rebuilds the library for each rule; ask for it with -mutate")
	}
	for rule, m := range map[string]struct{ file, with, without, fails string }{
		"a start is stored first":             {"stepattempt.go", "err := s.save(&begun)", "var err error", "starts twice|happens twice|taken over|not cancelled"},
		"a step in doubt does not run":        {"stepattempt.go", "step.State == StepBegun && !w.settlesDoubt()", "false", "starts twice"},
		"the lease is checked after the save": {"stepattempt.go", "err = ended(a.leased)", "", "taken over"},
		"a failure is kept":                   {"stepper.go", "flaw = s.keepLastFailure()", "", "refunded order ships|do not finish"},
		"a key that was in doubt stays":       {"stepattempt.go", "StepOpen, !step.Doubted", "StepOpen, true", "happens twice: (charge|refund)"},
		"steps must bear a success out":       {"conclude.go", "effect != Happened && effect != Declined", "effect != Declined", "work succeeds"},
		"steps outlast their owner":           {"record.go", " && !hasEffect(r.Steps)", "", "starts twice|happens twice|waits for an operator|after an effect"},
		"a retry resumes":                     {"rules.go", "(w.settlesDoubt() || w.resumes(found))", "w.settlesDoubt()", "do not finish"},

		"no new step comes before an unmet one": {"stepper.go", "flaw = s.checkNew(w)", "", "starts twice|happens twice"},
		"a step that was in doubt is unmet":     {"step.go", `(s.State != StepOpen || s.Result != "")`, "s.State != StepOpen", "happens twice|after an effect"},
		"a forgotten step is not unmet":         {"step.go", ` && (s.State != StepOpen || s.Result != "")`, "", "do not finish"},
		"a known step is not new":               {"unmet.go", "(!known || step.Bypassed && step.State == StepOpen)", "(!known || step.State == StepOpen)", "do not finish"},
		"a bypassed step is new again":          {"stepper.go", "err = s.markBypassed()", "", "starts twice|happens twice"},
		"Formerly gives the stored name":        {"work.go", "w.Step.Formerly != nil", "false", "do not finish"},
		"Added runs ahead":                      {"unmet.go", "!w.Step.Added && ", "", "do not finish"},
		"Independent is tried again":            {"../../component/once/options.go", "Independent = true", "Independent = false", "do not finish"},
		"a kept failure has its chain":          {"stepattempt.go", "chainOf(ending.Err)", `""`, "do not finish"},
		"a rejection skips no step":             {"conclude.go", "case effect == Declined:", "case effect == Declined:\nreturn nil", "rejected after an effect"},
		"StartOver skips no step":               {"conclude.go", "s.refusal = s.checkAllMet()", "", "starts twice|happens twice|after an effect"},
		"an idle retry puts the record back":    {"conclude.go", "ending.Effect = Untried", "", "ousts a paused owner"},
		"a retry claims only to start a step":   {"begin.go", "a.resuming() && previous.awaitsOperator()", "false", "waits for an operator"},

		"a lapse cancels what can be rerun": {"stepattempt.go", "a.ctx = a.leased", "", "not cancelled"},
		"a lapse cancels nothing else":      {"attempt.go", " && !errors.Is(cause, lease.ErrLapsed)", " && cause != lease.ErrSlow", "nobody could repeat|lapse between steps"},
		"a lease is regained between steps": {"stepper.go", "s.lease.Regain(ctx)", "error(nil)", "lapse between steps"},
	} {
		t.Run(rule, func(t *testing.T) {
			original, err := filepath.Abs("../" + m.file)
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.with))
			mutant, overlay := filepath.Join(t.TempDir(), filepath.Base(m.file)), filepath.Join(t.TempDir(), "overlay.json")
			replacement, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: mutant}})
			require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.with, m.without, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, replacement, 0o600))

			out, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "TestSchedules", ".", "-schedules", "100000").CombinedOutput()
			require.Error(t, err)
			assert.Regexp(t, m.fails, string(out))
		})
	}
}
