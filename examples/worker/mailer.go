package main

import (
	"errors"
	"fmt"

	"github.com/ginonce/ginonce/component/once"
)

// The invoices on which the mail server fails.
const (
	busyOnce      = "1003"
	losesItsReply = "1004"
	bounces       = "1005"
)

var errBounced = errors.New("no such address")

// mailer stands for a mail server with the three kinds of failure.
type mailer struct {
	sent    map[string]int
	emails  int
	wasBusy bool
}

func (m *mailer) send(invoice string) (receipt string, err error) {
	if invoice == busyOnce && !m.wasBusy {
		m.wasBusy = true
		return "", once.Retryable(errors.New("connection refused")) // surely nothing was sent
	}
	if invoice == bounces {
		return "", once.Reject(errBounced) // the server's final no
	}
	m.sent[invoice]++
	m.emails++
	if invoice == losesItsReply {
		return "", errors.New("timeout") // the caller cannot know that it was sent
	}
	return fmt.Sprint("sent as email ", m.emails), nil
}
