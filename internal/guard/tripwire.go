package guard

import "github.com/ginonce/ginonce/middleware"

// WatchOutside follows an answer that had no body out of the guard. If outer
// middleware goes on to write one, or another status, then what the guard saw was
// not the answer, and tripped hears the verdict on it before the client sees a byte.
func (v *Visit) WatchOutside(status int, tripped func(middleware.Verdict)) {
	if v.Current() {
		v.leaveWriter(&tripwire{visit: v, status: status, tripped: tripped})
	}
}

type tripwire struct {
	layer
	visit   *Visit
	status  int
	tripped func(middleware.Verdict)
	hasBody bool
}

func (t *tripwire) WriteHeader(code int) {
	if code > 0 && code != t.status {
		t.status = code
		t.tripped(middleware.ByStatus(code))
	}
	t.ResponseWriter.WriteHeader(code)
}

func (t *tripwire) Write(p []byte) (int, error) {
	if len(p) > 0 && !t.hasBody {
		t.hasBody = true
		t.tripped(t.visit.verdictOn(t.visit.C, &Answer{Status: t.status, Body: p}, len(p), true))
	}
	return t.ResponseWriter.Write(p)
}

func (t *tripwire) WriteString(s string) (int, error) { return t.Write([]byte(s)) }
