package once_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/redis/embedded"
)

func startRedis() (store *redis.Store, stop func()) {
	server, err := embedded.Start(redis.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	return server.Store(), func() { _ = server.Close() }
}

func ExampleDo() {
	store, stop := startRedis()
	defer stop()

	for range 2 {
		fmt.Println(once.Do(context.Background(), store, "invoice:7", func(context.Context) (string, error) {
			fmt.Println("sending")
			return "receipt 1", nil
		}))
	}
	// Output:
	// sending
	// receipt 1 <nil>
	// receipt 1 <nil>
}

func ExampleDoOrRecover() {
	store, stop := startRedis()
	defer stop()

	charges := 0
	charge := func(context.Context) (int, error) {
		charges++
		return 0, errors.New("the bank's reply was lost")
	}
	askBank := func(context.Context) (int, bool, error) { return charges, charges > 0, nil }

	fmt.Println(once.DoOrRecover(context.Background(), store, "order:7", charge, askBank))
	fmt.Println(once.Do(context.Background(), store, "order:7", charge))
	fmt.Println(once.DoOrRecover(context.Background(), store, "order:7", charge, askBank))
	// Output:
	// 0 the bank's reply was lost
	// 0 the outcome of an earlier run is unknown: the bank's reply was lost
	// 1 <nil>
}

func ExampleStep() {
	store, stop := startRedis()
	defer stop()

	mailFailure := errors.New("the mail server hung up")
	checkout := func(ctx context.Context) (string, error) {
		receipt, err := once.Step(ctx, "charge", func(context.Context) (string, error) {
			fmt.Println("charging")
			return "receipt 1", nil
		})
		if err != nil {
			return "", err
		}
		return once.Step(ctx, "email", func(context.Context) (string, error) {
			return "sent " + receipt, mailFailure
		}, once.RerunOnFailure())
	}
	for range 2 {
		result, err := once.Do(context.Background(), store, "order:7", checkout, once.InSteps())
		if err == nil {
			fmt.Println(result)
		}
		mailFailure = nil
	}
	// Output:
	// charging
	// sent receipt 1
}

func ExampleWatch() {
	store, stop := startRedis()
	defer stop()

	charge := func(context.Context) (string, error) { return "", errors.New("the bank's reply was lost") }
	_, _ = once.Do(context.Background(), store, "order:7", charge, once.WithNote("customer", "ann"))

	watching, stopWatching := context.WithCancel(context.Background())
	_ = once.Watch(watching, store, time.Minute, func(ctx context.Context, record once.Record) error {
		defer stopWatching()
		fmt.Println(record.Key, record.State, record.Notes)
		return once.Settle(ctx, store, record.Key, "receipt 1") // from the bank's statement
	})
	fmt.Println(once.Do(context.Background(), store, "order:7", charge))
	// Output:
	// order:7 in_doubt map[customer:ann]
	// receipt 1 <nil>
}

func ExampleIndependent() {
	store, stop := startRedis()
	defer stop()

	sellers, unreachable := []string{"ann", "bob"}, "ann"
	payOut := func(seller string) func(context.Context) (bool, error) {
		return func(context.Context) (bool, error) {
			if seller == unreachable {
				return false, once.Retryable(errors.New("the bank is closed"))
			}
			fmt.Println("paying", seller)
			return true, nil
		}
	}
	payAll := func(ctx context.Context) (int, error) {
		var unpaid error
		for _, seller := range sellers {
			_, err := once.Step(ctx, "pay "+seller, payOut(seller), once.Independent())
			unpaid = errors.Join(unpaid, err)
		}
		return len(sellers), unpaid // with an error, a retry resumes
	}
	for range 2 {
		_, err := once.Do(context.Background(), store, "payouts:7", payAll, once.InSteps())
		fmt.Println(err)
		unreachable = ""
	}
	// Output:
	// paying bob
	// the bank is closed
	// paying ann
	// <nil>
}

func ExampleFormerly() {
	store, stop := startRedis()
	defer stop()

	charge := func(context.Context) (string, error) {
		fmt.Println("charging")
		return "receipt 1", nil
	}
	before := func(ctx context.Context) (string, error) {
		_, _ = once.Step(ctx, "charge", charge)
		return "", errors.New("the server stopped")
	}
	after := func(ctx context.Context) (string, error) {
		return once.Step(ctx, "pay", charge, once.Formerly("charge"))
	}
	_, _ = once.Do(context.Background(), store, "order:7", before, once.InSteps())
	fmt.Println(once.Do(context.Background(), store, "order:7", after, once.InSteps()))
	// Output:
	// charging
	// receipt 1 <nil>
}

func ExampleDefine() {
	store, stop := startRedis()
	defer stop()

	charge := func(context.Context) (string, error) {
		fmt.Println("charging")
		return "receipt 1", nil
	}
	refund := func(_ context.Context, receipt string) error {
		fmt.Println("refunding", receipt)
		return nil
	}
	checkout := once.Define("checkout", func(ctx context.Context, item string) (string, error) {
		if _, err := once.Step(ctx, "charge", charge, once.Undo(refund)); err != nil {
			return "", err
		}
		return "", once.Abort(fmt.Errorf("the %s is sold out", item))
	})
	for range 2 {
		_, err := checkout.Do(context.Background(), store, "order-7", "lamp")
		fmt.Println(err)
	}
	// Output:
	// charging
	// refunding receipt 1
	// the job was aborted: the lamp is sold out
	// the job was aborted: the lamp is sold out
}

func ExampleWork() {
	store, stop := startRedis()
	defer stop()

	working, stopWorking := context.WithCancel(context.Background())
	defer stopWorking()
	email := once.Define("email", func(ctx context.Context, to string) (bool, error) {
		return once.Step(ctx, "send", func(context.Context) (bool, error) {
			defer stopWorking()
			fmt.Println("sending to", to)
			return true, nil
		}, once.RerunOnFailure())
	})
	for range 2 {
		fmt.Println(email.Start(context.Background(), store, "order-7", "ann"))
	}
	fmt.Println(once.Work(working, store, email))
	// Output:
	// <nil>
	// <nil>
	// sending to ann
	// <nil>
}

// startWorkers runs the job until stop, which must come before the store is closed.
func startWorkers(store once.Store, job once.AnyJob) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- once.Work(ctx, store, job) }()
	return func() {
		cancel()
		if err := <-stopped; err != nil {
			log.Fatal(err)
		}
	}
}

func ExampleWake() {
	store, stop := startRedis()
	defer stop()

	var paid atomic.Bool
	checkout := once.Define("checkout", func(ctx context.Context, item string) (string, error) {
		return once.Step(ctx, "paid", func(context.Context) (string, error) {
			if !paid.Load() {
				return "", once.RetryAfter(time.Hour, nil)
			}
			return "the " + item + " is paid", nil
		}, once.ReadOnly())
	})
	stopWorkers := startWorkers(store, checkout)
	defer stopWorkers()

	ctx := context.Background()
	_, err := checkout.Do(ctx, store, "order-7", "lamp")
	fmt.Println(errors.Is(err, once.ErrInProgress))
	paid.Store(true) // the bank decides, and sends its webhook
	fmt.Println(once.Wake(ctx, store, checkout.RecordID("order-7")))
	fmt.Println(checkout.Result(ctx, store, "order-7", once.WithWait(time.Minute)))
	// Output:
	// true
	// <nil>
	// the lamp is paid <nil>
}

func ExampleLatest() {
	store, stop := startRedis()
	defer stop()

	reindex := once.Define("reindex", func(_ context.Context, product string) (bool, error) {
		fmt.Println("indexing", product) // as it is now, so the input is only its id
		return true, nil
	}, once.Latest())
	ctx := context.Background()
	edit := func() error { return reindex.Start(ctx, store, "42", "42") }
	fmt.Println(edit(), edit(), edit())
	stopWorkers := startWorkers(store, reindex)
	defer stopWorkers()
	fmt.Println(reindex.Result(ctx, store, "42", once.WithWait(time.Minute)))

	err := edit()
	if err == nil {
		_, err = reindex.Result(ctx, store, "42", once.WithWait(time.Minute))
	}
	fmt.Println(err)
	// Output:
	// <nil> <nil> <nil>
	// indexing 42
	// true <nil>
	// indexing 42
	// <nil>
}
