package client

import (
	"errors"
	"fmt"
	"net/http"
)

// maxRedirects is how many an http.Client follows by default. It fails at the next.
const maxRedirects = 9

// redirectedCall returns the call that request continues, if http.Client made it to follow a redirect.
func redirectedCall(request *http.Request) (*call, bool) {
	redirect := request.Response
	if redirect == nil || redirect.Request == nil {
		return nil, false
	}
	earlier, ok := redirect.Request.Context().Value(callKey{}).(*call)
	if !ok {
		return nil, false
	}
	c := *earlier
	c.redirects++
	return &c, true
}

// follow sends the request that http.Client has made from a redirect.
func (c *call) follow(base http.RoundTripper, request *http.Request) (*http.Response, error) {
	if redirect := request.Response; request.Method != redirect.Request.Method {
		c.undecided = true // until this GET has fetched the result
		if redirect.StatusCode != http.StatusSeeOther && !isReplay(redirect) {
			if err := c.confirmRedirect(base, request); err != nil {
				return nil, err
			}
		}
	}
	return c.send(base, request)
}

// confirmRedirect fails unless the 301 or 302 that led to get was the operation's own answer, which a repeat shows by
// being replayed. A moved address or a login page redirects too, and the GET's 200 would pass for the work's success.
func (c *call) confirmRedirect(base http.RoundTripper, get *http.Request) error {
	redirect := get.Response
	repeat, err := rewound(redirect.Request.WithContext(get.Context()))
	if err != nil {
		return c.unknown(err)
	}
	response, err := c.send(base, repeat)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if isReplay(response) && response.StatusCode == redirect.StatusCode {
		return nil
	}
	return c.unknown(fmt.Errorf("a %d would turn the %s into a GET; correct the address, or have the server answer 303, 307 or 308",
		redirect.StatusCode, repeat.Method))
}

// checkRedirect fails for a redirect on which http.Client would give up, since that error would not have the key.
func (c *call) checkRedirect(response *http.Response) error {
	if response == nil || response.StatusCode/100 != 3 {
		return nil
	}
	_, err := response.Location()
	switch {
	case errors.Is(err, http.ErrNoLocation):
		return nil
	case c.redirects >= maxRedirects:
		return errors.New("too many redirects")
	}
	return err
}

func originOf(request *http.Request) string {
	if request.URL == nil {
		return ""
	}
	return request.URL.Scheme + "://" + request.URL.Host
}
