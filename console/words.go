package console

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/record"
)

// words takes a state or a condition.
func words(state any) string {
	switch fmt.Sprint(state) {
	case string(record.JobNeedsPerson):
		return "needs a person"
	case string(record.JobTimedOut):
		return "past its time limit"
	}
	return strings.ReplaceAll(fmt.Sprint(state), "_", " ")
}

// tiles has the heading and the meaning of each condition.
var tiles = map[record.Condition]struct{ Heading, Meaning string }{
	record.JobNeedsPerson: {"Need a person", "no retry gets further"},
	record.JobUnreadable:  {"Unreadable", "damaged, sealed or too new"},
	record.JobFailing:     {"Failing", "a retry may end it"},
	record.JobDue:         {"Due", "for a worker to take"},
	record.JobAwaiting:    {"Waiting", "as it should"},
	record.JobRunning:     {"Running", "a server is at it"},
}

// clock words a time in UTC, and leaves saying so to the page.
func clock(t time.Time) string { return t.UTC().Format(time.DateTime) }

// span words a duration in its largest unit.
func span(d time.Duration) string {
	switch {
	case d < time.Second:
		return "under 1 s"
	case d < 2*time.Minute:
		return fmt.Sprint(int(d.Seconds()), " s")
	case d < 2*time.Hour:
		return fmt.Sprint(math.Round(d.Minutes()), " min")
	case d < 48*time.Hour:
		return fmt.Sprint(math.Round(d.Hours()), " h")
	}
	return fmt.Sprint(math.Round(d.Hours()/24), " days")
}

// brief cuts a failure for a row.
func brief(text string) string {
	if start := fmt.Sprintf("%.160s", text); start != text {
		return start + "…"
	}
	return text
}

// count groups a number's digits, and marks one at which counting has stopped.
func count(n int, atLeast bool) string {
	text := strconv.Itoa(n)
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	if atLeast {
		text += "+"
	}
	return text
}

// sentence takes an error of the library's, whose texts start with a letter in ASCII.
func sentence(err error) string {
	text := strings.TrimPrefix(err.Error(), "once: ")
	return strings.ToUpper(text[:1]) + text[1:] + "."
}
