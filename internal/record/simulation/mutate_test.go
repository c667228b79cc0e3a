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
		"a start is stored first":             {"stepper.go", "err := s.save(&begun, nil)", "var err error", "starts twice|happens twice|taken over"},
		"a step in doubt does not run":        {"stepper.go", "step.State == StepBegun && !w.settlesDoubt()", "false", "starts twice"},
		"the lease is checked after the save": {"stepper.go", "if err == nil && ctx.Err() != nil {", "if false {", "taken over"},
		"a failure is kept":                   {"stepper.go", "flaw = s.keepLastFailure()", "", "refunded order ships"},
		"a key that was in doubt stays":       {"stepper.go", "StepOpen, !step.Doubted", "StepOpen, true", "happens twice: (charge|refund)"},
		"steps must bear a success out":       {"conclude.go", "err := s.objection(ending.Effect); err != nil", "err := error(nil); err != nil", "work succeeds"},
		"steps outlast their owner":           {"record.go", " && !hasEffect(r.Steps)", "", "starts twice|happens twice"},
		"a retry resumes":                     {"rules.go", "(w.settlesDoubt() || w.resumes(found))", "w.settlesDoubt()", "do not finish"},
	} {
		t.Run(rule, func(t *testing.T) {
			original, err := filepath.Abs("../" + m.file)
			require.NoError(t, err)
			source, err := os.ReadFile(original)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), m.with))
			mutant, overlay := filepath.Join(t.TempDir(), m.file), filepath.Join(t.TempDir(), "overlay.json")
			replacement, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: mutant}})
			require.NoError(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.with, m.without, 1)), 0o600))
			require.NoError(t, os.WriteFile(overlay, replacement, 0o600))

			out, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "TestSchedules", ".", "-schedules", "100000").CombinedOutput()
			require.Error(t, err)
			assert.Regexp(t, m.fails, string(out))
		})
	}
}
