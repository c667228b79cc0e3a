package main

import (
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/ginonce/ginonce/middleware/idempotency"
)

// shop's handlers read and then write, as most do. Each is wrong without its guard.
type shop struct {
	books   books
	delay   time.Duration
	hangsUp bool // the bank does, after the money has moved
}

const cardLimit = 100_000

type payment struct {
	OrderID string `json:"order_id" binding:"required"`
	Amount  int    `json:"amount" binding:"gt=0"`
}

func (p payment) entry(c *gin.Context) string {
	return fmt.Sprintf("%q paid for %q", c.GetString("user_id"), p.OrderID)
}

func (s *shop) pay(c *gin.Context) {
	var p payment
	if !bind(c, &p) {
		return
	}
	paid, err := s.books.count(c.Request.Context(), ledger, p.entry(c))
	if err != nil {
		idempotency.AllowRetry(c) // this attempt has not reached the bank
		fail(c, err)
		return
	}
	if paid > 0 {
		c.JSON(http.StatusConflict, gin.H{"error": "the order is paid already"})
		return
	}
	time.Sleep(min(s.delay, 50*time.Millisecond)) // on the way to the bank
	s.moveMoney(c, p.entry(c), p.Amount, p)
}

// findPayment settles a payment whose server failed or died.
func (s *shop) findPayment(c *gin.Context) {
	var p payment
	if !bind(c, &p) {
		return
	}
	switch paid, err := s.books.count(c.Request.Context(), ledger, p.entry(c)); {
	case err != nil:
		fail(c, err)
	case paid > 0:
		c.JSON(http.StatusCreated, p)
	default:
		// The first call may yet land. So a real handler sends idempotency.ProviderKey(c) to its bank,
		// which must remember that key for longer than its look-up lags.
		idempotency.RunAgain(c)
	}
}

func (s *shop) transfer(c *gin.Context) {
	var t struct {
		To     string `json:"to" binding:"required"`
		Amount int    `json:"amount" binding:"gt=0"`
	}
	if !bind(c, &t) {
		return
	}
	s.moveMoney(c, fmt.Sprintf("%q sent %d to %q (%s)", c.GetString("user_id"), t.Amount, t.To, idempotency.ProviderKey(c)), t.Amount, t)
}

// moveMoney stands for a call to the bank, which declines an amount over the card's limit.
func (s *shop) moveMoney(c *gin.Context, entry string, amount int, answer any) {
	if amount > cardLimit {
		idempotency.Reject(c) // the bank's final no ends any doubt, as a plain 4xx would not
		c.JSON(http.StatusPaymentRequired, gin.H{"error": "the card was declined"})
		return
	}
	if err := s.books.add(c.Request.Context(), ledger, entry); err != nil {
		fail(c, err) // in doubt: the money may have moved
		return
	}
	time.Sleep(s.delay) // the money has moved, and a crash now leaves the client in the dark
	if s.hangsUp {
		c.JSON(http.StatusBadGateway, gin.H{"error": "the bank hung up"})
		return
	}
	c.JSON(http.StatusCreated, answer)
}

func (s *shop) sendEmail(c *gin.Context) {
	var email struct {
		To string `json:"to" binding:"required"`
	}
	if bind(c, &email) {
		time.Sleep(s.delay)
		s.record(c, outbox, email.To, http.StatusAccepted, email)
	}
}

func (s *shop) receiveEvent(c *gin.Context) {
	var event struct {
		ID string `json:"id" binding:"required"`
	}
	if bind(c, &event) {
		s.record(c, events, event.ID, http.StatusOK, event)
	}
}

func (s *shop) checkOut(c *gin.Context) {
	var cart struct {
		Items []struct {
			SKU   string `json:"sku"`
			Count int    `json:"count" binding:"gt=0,lte=1000"`
		} `json:"items" binding:"min=1,dive"`
	}
	if !bind(c, &cart) {
		return
	}
	have, err := s.books.read(c.Request.Context(), stock)
	if err != nil {
		fail(c, err)
		return
	}
	left := map[string]any{}
	for _, item := range cart.Items {
		if have[item.SKU] -= item.Count; have[item.SKU] < 0 {
			c.JSON(http.StatusGone, gin.H{"error": "sold out", "sku": item.SKU})
			return
		}
		left[item.SKU] = have[item.SKU]
	}
	time.Sleep(s.delay / 10)
	if err := s.books.set(c.Request.Context(), stock, left); err != nil {
		fail(c, err)
		return
	}
	c.JSON(http.StatusCreated, gin.H{"left": left})
}

func (s *shop) showBooks(c *gin.Context) {
	all := gin.H{}
	for _, book := range []string{ledger, outbox, events, stock} {
		entries, err := s.books.read(c.Request.Context(), book)
		if err != nil {
			fail(c, err)
			return
		}
		all[book] = entries
	}
	c.IndentedJSON(http.StatusOK, all)
}

func (s *shop) record(c *gin.Context, book, entry string, status int, answer any) {
	if err := s.books.add(c.Request.Context(), book, entry); err != nil {
		fail(c, err)
		return
	}
	c.JSON(status, answer)
}

func bind(c *gin.Context, into any) bool {
	err := c.ShouldBindJSON(into)
	if err != nil {
		c.JSON(http.StatusBadRequest, gin.H{"error": err.Error()})
	}
	return err == nil
}

func fail(c *gin.Context, err error) {
	slog.Error("the books are out of reach", "error", err)
	c.JSON(http.StatusBadGateway, gin.H{"error": "the books are out of reach"})
}
