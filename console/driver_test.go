package console_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

// browser is headless Chromium, driven over WebDriver.
type browser struct {
	t   *testing.T
	url string
}

type object = map[string]any

const enter, tab = "\ue007", "\ue004"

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

	flags := strings.Fields("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync")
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

func (b browser) open(url string) { b.do("/url", object{"url": url}, nil) }

func (b browser) eval(expression string) (value string) {
	_ = b.try(http.MethodPost, "/execute/sync", object{"script": "return String(" + expression + ")", "args": []any{}}, &value) // a page may be loading
	return value
}

func (b browser) element(xpath string) (path string) {
	b.t.Helper()
	var found map[string]string
	b.do("/element", object{"using": "xpath", "value": xpath}, &found)
	for _, id := range found {
		path = "/element/" + id
	}
	return path
}

// click presses the link or button whose text starts so.
func (b browser) click(text string) {
	b.t.Helper()
	b.do(b.element(fmt.Sprintf("(//a|//button)[starts-with(normalize-space(), %q)]", text))+"/click", object{}, nil)
}

// fill types into the field whose label starts so.
func (b browser) fill(label, keys string) {
	b.t.Helper()
	b.do(b.element(fmt.Sprintf("//label[starts-with(normalize-space(), %q)]/*", label))+"/value", object{"text": keys}, nil)
}

// press types into whatever has the focus.
func (b browser) press(keys string) {
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	b.do("/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}}, nil)
}

// sees waits for a text. It then checks that the page fits a phone, and saves it at both widths if SCREENSHOTS names a folder.
func (b browser) sees(text string) {
	b.t.Helper()
	redistest.Await(b.t, "the page says "+text, func() bool {
		return strings.Contains(b.eval("document.readyState == 'complete' && document.body.innerText"), text)
	})
	for _, width := range []int{375, 1200} {
		b.do("/goog/cdp/execute", object{"cmd": "Emulation.setDeviceMetricsOverride", "params": object{"width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": false}}, nil)
		require.Equal(b.t, "true", b.eval("document.documentElement.scrollWidth <= innerWidth"), "%q is too wide for %d pixels", text, width)
		if folder := os.Getenv("SCREENSHOTS"); folder != "" {
			var png []byte
			require.NoError(b.t, b.try(http.MethodGet, "/screenshot", nil, &png))
			require.NoError(b.t, os.WriteFile(filepath.Join(folder, fmt.Sprintf("%.20s-%d.png", text, width)), png, 0o600))
		}
	}
}
