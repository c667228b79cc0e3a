package console_test

import (
	"crypto/rand"
	"encoding/json"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/redis"
)

// withoutABrowser has the cases to which a browser would add nothing.
var withoutABrowser = map[string]func(*desk){
	"JSON":                 theSameAsJSON,
	"jobs as JSON":         jobsAsJSON,
	"one count":            oneCount,
	"slow look-up":         retryThatWaitsOnASlowLookUp,
	"slow job":             jobThatWaitsOnASlowLookUp,
	"rerun under way":      noForgettingDuringARerun,
	"forget and cancel":    forgetAndCancel,
	"story":                storyOfAJob,
	"aborted in a request": orderThatWasAbortedInItsRequest,
	"states":               everyState,
	"message":              jobThatIsOnlyAMessage,
	"decline":              settleWithADecline,
	"after a restart":      findAfterARestart,
	"order number":         findByAnOrderNumber,
}

func TestOnEveryStore(t *testing.T) {
	t.Parallel()
	runAll := func(t *testing.T, empty func(*testing.T) storage) {
		for name, test := range withoutABrowser {
			t.Run(name, func(t *testing.T) { test(newDesk(t, browser{}, empty(t))) })
		}
	}
	for name, start := range map[string]func(*testing.T) (url string){
		"Redis":    func(t *testing.T) string { return redistest.Start(t).URL() },
		"Cluster":  func(t *testing.T) string { return redistest.StartCluster(t, false).URL() },
		"Sentinel": startSentinel,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := start(t)
			runAll(t, func(t *testing.T) storage { return underANewPrefix(t, address) })
		})
	}
	for name, test := range withoutABrowser {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sqltest.Each(t, "^(SQLite|PostgreSQL|MySQL|MariaDB)$", func(t *testing.T, d sqltest.Database) {
				test(newDesk(t, browser{}, onDatabase(t, d)))
			})
		})
	}
}

func startSentinel(t *testing.T) (url string) {
	deployment := redistest.StartSentinel(t)
	deployment.Configure("down-after-milliseconds", 60_000) // or a busy machine fails it over
	return deployment.URL()
}

func underANewPrefix(t *testing.T, url string) storage {
	prefix := redis.WithPrefix(rand.Text())
	return storage{open: func(string) *testkit.Store { return testkit.Open(t, url, prefix, testkit.Patient) }}
}

var tag = regexp.MustCompile(`<[^>]*>`)

// textOf returns a page without its tags.
func textOf(answer testkit.Response) string {
	inline := strings.NewReplacer("<b>", "", "</b>", "", "<bdi>", "", "</bdi>", "", "<code>", "", "</code>", "")
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(inline.Replace(answer.Body), " "))), " ")
}

// reads checks the text of one of the console's pages, and returns it.
func (d *desk) reads(path string, texts ...string) string {
	d.t.Helper()
	text := textOf(page(d.site, http.MethodGet, "/ops/"+path, nil))
	for _, wanted := range texts {
		require.Contains(d.t, text, wanted)
	}
	return text
}

func recordAddress(id string) string { return "record?id=" + url.QueryEscape(id) }

// decide sends a decision as JSON. Unless that has a revision, it gets the record's current one.
func (d *desk) decide(id string, decision object) testkit.Response {
	if decision["revision"] == nil {
		decision["revision"] = get[record](d.t, d.site, "/ops/"+recordAddress(id)).Revision
	}
	body, _ := json.Marshal(decision) // it is a plain map
	return d.site.Post("/ops/change?id="+url.QueryEscape(id), string(body))
}
