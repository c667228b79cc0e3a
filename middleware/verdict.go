package middleware

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
)

// Verdict is what a handler's answer says about its effect.
type Verdict int

const (
	// InDoubt means that the effect may or may not have happened.
	InDoubt Verdict = iota
	// Done means that it happened.
	Done
	// Rejected means that it did not, and that the same request would fail again.
	Rejected
	// NotStarted means that it did not, and that the same request may run again.
	NotStarted
)

// ByStatus is the verdict that guards use unless WithVerdict gives another.
func ByStatus(status int) Verdict {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooEarly, http.StatusTooManyRequests:
		return NotStarted
	case http.StatusRequestTimeout:
		return InDoubt
	}
	switch status / 100 {
	case 2, 3:
		return Done
	case 4:
		return Rejected
	}
	return InDoubt
}

// ByCode returns a function for WithVerdict, for an API that reports failure in a 2xx.
// It looks up the number or string at a dotted path of the JSON answer:
//
//	middleware.ByCode("code", map[string]middleware.Verdict{"0": middleware.Done, "7": middleware.Rejected})
//
// Any other code is InDoubt, and any other status goes [ByStatus]. It panics if an argument is empty.
func ByCode(path string, verdicts map[string]Verdict) func(c *gin.Context, status int, body []byte) Verdict {
	steps := strings.Split(path, ".")
	if slices.Contains(steps, "") || len(verdicts) == 0 {
		panic(fmt.Sprintf("middleware.ByCode(%q): the path has an empty step, or there are no verdicts", path))
	}
	verdicts = maps.Clone(verdicts)
	return func(_ *gin.Context, status int, body []byte) Verdict {
		if status/100 != 2 {
			return ByStatus(status)
		}
		if code, found := codeAt(steps, body); found {
			return verdicts[code]
		}
		return InDoubt
	}
}

func codeAt(steps []string, value json.RawMessage) (code string, found bool) {
	for _, step := range steps {
		var members map[string]json.RawMessage
		if json.Unmarshal(value, &members) != nil || members[step] == nil {
			return "", false
		}
		value = members[step]
	}
	if value[0] == '"' {
		err := json.Unmarshal(value, &code)
		return code, err == nil
	}
	return string(value), !strings.ContainsAny(string(value[:1]), "n[{")
}
