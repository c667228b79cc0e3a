package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// browser is headless Chromium at a phone's width, driven over WebDriver.
type browser struct {
	t   *testing.T
	url string
}

type object = map[string]any

const (
	enter, tab, end = "\ue007", "\ue004", "\ue010"
	phone, desktop  = 375, 1280
)

func startBrowser(t *testing.T) browser {
	driver, err := exec.LookPath("chromedriver")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("skipped: this needs Chromium, and chromedriver is not on the PATH")
	}
	require.NoError(t, err)
	port := redistest.FreePort()
	redistest.StartCommand(t, exec.Command(driver, fmt.Sprint("--port=", port), "--silent"))
	b := browser{t, fmt.Sprint("http://127.0.0.1:", port)}
	redistest.Await(t, "the driver answers", func() bool { return b.try(http.MethodGet, "/status", nil, nil) == nil })

	// Without its cache of live pages, going back shows what the headers allow, as in any browser after a while.
	flags := strings.Fields("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-back-forward-cache")
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	var session struct{ SessionID string }
	b.do("/session", object{"capabilities": object{"alwaysMatch": object{"goog:chromeOptions": object{"args": flags}}}}, &session)
	b.url += "/session/" + session.SessionID
	t.Cleanup(func() {
		require.NoError(t, b.try(http.MethodDelete, "", nil, nil))
		http.DefaultClient.CloseIdleConnections()
	})
	b.resize(phone, 800)
	return b
}

func (b browser) try(method, path string, arguments, result any) error {
	var body []byte
	if arguments != nil {
		body, _ = json.Marshal(arguments) // they are plain maps
	}
	answer := testkit.Send(http.DefaultClient, testkit.Request(method, b.url+path, string(body)))
	if answer.Status != http.StatusOK {
		return fmt.Errorf("%s: %.300s: %w", path, answer.Body, answer.Err)
	}
	return json.Unmarshal([]byte(answer.Body), &struct{ Value any }{result})
}

func (b browser) do(path string, arguments, result any) {
	b.t.Helper()
	require.NoError(b.t, b.try(http.MethodPost, path, arguments, result))
}

func (b browser) resize(width, height int) {
	b.do("/goog/cdp/execute", object{"cmd": "Emulation.setDeviceMetricsOverride", "params": object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}}, nil)
}

func (b browser) eval(expression string, args ...any) (value string) {
	_ = b.try(http.MethodPost, "/execute/sync", object{"script": "return String(" + expression + ")", "args": append([]any{}, args...)}, &value) // a page may be loading
	return value
}

// leave waits for the page that act leads to, which may look like this one.
func (b browser) leave(act func()) {
	b.t.Helper()
	require.Equal(b.t, "true", b.eval("window.left = true"))
	act()
	redistest.Await(b.t, "the next page has loaded", func() bool { return b.eval("!window.left && document.readyState") == "complete" })
}

func (b browser) goTo(url string) { b.do("/url", object{"url": url}, nil) }
func (b browser) reload()         { b.leave(func() { b.do("/refresh", object{}, nil) }) }
func (b browser) goBack()         { b.leave(func() { b.do("/back", object{}, nil) }) }

func (b browser) element(xpath string) (path string) {
	b.t.Helper()
	var found map[string]string
	if err := b.try(http.MethodPost, "/element", object{"using": "xpath", "value": xpath}, &found); err != nil {
		b.t.Fatal(err, "\n", b.eval("document.body.innerText"))
	}
	for _, id := range found {
		path = "/element/" + id
	}
	return path
}

// shown leaves out what is folded away.
const shown = "[not(ancestor::details[not(@open)])]"

// click follows the link or button whose text starts so.
func (b browser) click(text string) {
	b.t.Helper()
	b.leave(func() {
		b.do(b.element(fmt.Sprintf("(//a|//button)%s[starts-with(normalize-space(), %q)]", shown, text))+"/click", object{}, nil)
	})
}

// unfold opens the last part whose summary starts so.
func (b browser) unfold(text string) {
	b.t.Helper()
	b.do(b.element(fmt.Sprintf("(//summary[starts-with(normalize-space(), %q)])[last()]", text))+"/click", object{}, nil)
}

func (b browser) field(label string) string {
	b.t.Helper()
	return b.element(fmt.Sprintf("//label%s[starts-with(normalize-space(), %q)]/*[@name]", shown, label))
}

// fill types over the field whose label starts so.
func (b browser) fill(label, text string) {
	b.t.Helper()
	field := b.field(label)
	b.do(field+"/clear", object{}, nil)
	b.do(field+"/value", object{"text": text}, nil)
}

func (b browser) value(label string) (value string) {
	b.t.Helper()
	require.NoError(b.t, b.try(http.MethodGet, b.field(label)+"/property/value", nil, &value))
	return value
}

// press types into whatever has the focus, and waits for the next page if the last key is enter.
func (b browser) press(keys string) {
	b.t.Helper()
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	act := func() {
		b.do("/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}}, nil)
	}
	if strings.HasSuffix(keys, enter) {
		b.leave(act)
	} else {
		act()
	}
}

// pageText starts with a complaint if the page does not fit a phone, or has something that is too low for a finger.
const pageText = `(document.documentElement.scrollWidth > innerWidth ? 'TOO WIDE ' : '') +
	[...document.querySelectorAll('button, .button, summary, .work a, .bar a, .back')].filter(e => e.checkVisibility() && e.offsetHeight < 44).map(e => 'TOO LOW ' + e.outerHTML).join() +
	document.body.innerText.replace(/\s+/g, ' ')`

// sees checks the page's text. It saves the page at both widths if SCREENSHOTS names a folder.
func (b browser) sees(texts ...string) (page string) {
	b.t.Helper()
	page = b.eval(pageText)
	assert.NotRegexp(b.t, "^TOO ", page)
	for _, text := range texts {
		require.Contains(b.t, page, text)
	}
	if folder := os.Getenv("SCREENSHOTS"); folder != "" {
		for _, width := range []int{desktop, phone} {
			var png []byte
			b.resize(width, 1300)
			require.NoError(b.t, b.try(http.MethodGet, "/screenshot", nil, &png))
			name := fmt.Sprintf("%s-%.20s-%d.png", path.Base(b.t.Name()), strings.ReplaceAll(texts[0], "/", ""), width)
			require.NoError(b.t, os.WriteFile(filepath.Join(folder, name), png, 0o600))
		}
	}
	return page
}
