package console

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/ginonce/ginonce/internal/digest"
)

// A notice travels in a cookie that the next page takes away, so no address, reload or bookmark shows it again.

const noticeCookie = "ginonce_notice"

// notices are by name, so that a cookie cannot put words on a page. A # stands for its count.
var notices = map[string]string{
	"settle":   "Saved: it is settled.",
	"forget":   "Saved: it is forgotten.",
	"cancel":   "Saved: the job is cancelled.",
	"retry":    "The job was made due. Reload this page to see how it went.",
	"repeated": "This decision had been saved before, so it was not carried out again.",
	"running":  "An attempt is under way already.",
	"gone":     "This record had gone already.",
	"tried":    "Failing jobs that were made due: #. Reload this page to see how they went.",
	"more":     "Failing jobs that were made due: #. There may be more, so press the button again.",
}

// leaveNotice is for the page about subject. Without a path, the cookie goes to the console's pages under any prefix.
func (x *exchange) leaveNotice(subject, name string, n int) {
	x.setNotice(digest.Hex(subject)+"."+name+"."+strconv.Itoa(n), 30)
}

func (x *exchange) setNotice(value string, seconds int) {
	http.SetCookie(x.w, &http.Cookie{Name: noticeCookie, Value: value, MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode})
}

func (x *exchange) takeNotice(subject string) string {
	for _, cookie := range x.r.CookiesNamed(noticeCookie) {
		if rest, ok := strings.CutPrefix(cookie.Value, digest.Hex(subject)+"."); ok {
			x.setNotice("", -1)
			name, digits, _ := strings.Cut(rest, ".")
			n, _ := strconv.Atoi(digits) // leaveNotice wrote it
			return strings.ReplaceAll(notices[name], "#", count(n, false))
		}
	}
	return ""
}
