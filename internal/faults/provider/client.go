package provider

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
)

// The provider's refusals. After any other error, the call may have had its effect.
var (
	ErrDeclined = errors.New("the card was declined")
	ErrBusy     = errors.New("too many requests")
)

const find = "find"

// Client calls a Provider.
type Client struct {
	URL  string
	HTTP *http.Client
}

// Do has the provider act for an order, under a provider key.
func (c Client) Do(ctx context.Context, action, order, key string) (receipt string, err error) {
	query := url.Values{"action": {action}, "order": {order}, "key": {key}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
		body, err := io.ReadAll(response.Body)
		return string(body), err
	case http.StatusPaymentRequired:
		return "", ErrDeclined
	case http.StatusTooManyRequests:
		return "", ErrBusy
	}
	return "", errors.New(response.Status)
}

// Find looks up what was done under a provider key. It returns ErrDeclined if it finds a decline.
func (c Client) Find(ctx context.Context, key string) (receipt string, found bool, err error) {
	receipt, err = c.Do(ctx, find, "", key)
	return receipt, receipt != "", err
}
