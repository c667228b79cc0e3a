package guard

import "github.com/ginonce/ginonce/middleware"

// WatchOuterWrites follows an answer that had no body out of the guard. If outer
// middleware goes on to write one, or another status, then what the guard saw was
// not the answer, and report hears the verdict on it before the client sees a byte.
func (r *Request) WatchOuterWrites(status int, report func(middleware.Verdict)) {
	if r.Current() {
		r.leaveWriter(&outerWatcher{request: r, status: status, report: report})
	}
}

// outerWatcher sees what outer middleware writes after the guard has returned.
type outerWatcher struct {
	wrapper
	request *Request
	status  int
	report  func(middleware.Verdict)
	hasBody bool
}

func (w *outerWatcher) WriteHeader(code int) {
	if code > 0 && code != w.status {
		w.status = code
		w.report(middleware.ByStatus(code))
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w *outerWatcher) Write(p []byte) (int, error) {
	if len(p) > 0 && !w.hasBody {
		w.hasBody = true
		w.report(w.request.verdictOn(w.request.C, &Answer{Status: w.status, Body: p}, len(p), true))
	}
	return w.ResponseWriter.Write(p)
}

func (w *outerWatcher) WriteString(s string) (int, error) { return w.Write([]byte(s)) }
