package record_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/record"
	"github.com/ginonce/ginonce/internal/record/format"
	"github.com/ginonce/ginonce/internal/runner"
	"github.com/ginonce/ginonce/internal/testing/redistest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/middleware"
	"github.com/ginonce/ginonce/middleware/idempotency"
	"github.com/ginonce/ginonce/redis"
	"github.com/ginonce/ginonce/sqlstore"
)

func tokensIn(text, prefix string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(prefix+`-[a-z]+\b`).FindAllString(text, -1))))
}

func TestByDefaultADumpHasNothingOfAnAnswer(t *testing.T) {
	inEachVault(t, func(t *testing.T, v vault) {
		store := v.open(t)
		shop, other := newShop(t, store), newShop(t, v.open(t))
		cases := [][2]string{{"/plain", "201"}, {"/plain", "402"}, {"/plain", "502"}, {"/steps", "201"}, {"/hooks/bank", "200"}, {"/recovers", "502"}}
		if store.Store == nil {
			cases = append(cases, [2]string{"/tx", "201"})
		}
		for _, test := range cases {
			c := newOrder(test[0])
			first := shop.send(c, test[1])
			if c.path == "/recovers" {
				first = shop.send(c, "")
			}
			retry := other.send(c, "")
			assert.True(t, retry.Replayed(), test)
			assert.Contains(t, retry.Body, "ANSWER-")
			assert.Equal(t, []any{first.Status, first.Header["X-Token"], first.Body}, []any{retry.Status, retry.Header["X-Token"], retry.Body}, test)
			assert.NotContains(t, v.dump(), c.key)
		}
		dump := v.dump()
		assert.Contains(t, dump, "POST /plain")
		assert.Empty(t, tokensIn(dump, "ANSWER"))
		assert.NotContains(t, dump, "X-Token")
	})
}

// storeEverything stores a token in each place that has one. It returns the dumps that it takes on the way, and the digests of its input.
func storeEverything(t *testing.T, v vault, store *testkit.Store, key string) (dumps string, digests []string) {
	ctx, records := t.Context(), store.Records
	job := once.Define("checkout", func(ctx context.Context, in []string) (string, error) {
		_, _ = once.Step(ctx, "large", func(context.Context) (string, error) { return "TOKEN-step" + strings.Repeat(" ", 5000), nil }, once.NoUndo())
		_, _ = once.Step(ctx, "declined", func(context.Context) (string, error) { return "", once.Retryable(errors.New("TOKEN-kept")) })
		_, _ = once.Step(ctx, "last", func(context.Context) (int, error) { return 1, nil }, once.NoUndo())
		dumps += v.dump()
		switch in[0] {
		case "fails":
			return "", errors.New("TOKEN-retried")
		case "aborts":
			return "", once.Abort(errors.New("TOKEN-abort"))
		}
		return "TOKEN-result", nil
	}, once.WithNote("order", "A-1001"))
	for _, fate := range []string{"fails", "aborts", "ends"} {
		out, err := job.Do(ctx, records, key+fate, []string{fate, "TOKEN-input"})
		assert.Contains(t, fmt.Sprint(out, err), "TOKEN-")
	}
	require.NoError(t, once.SettleStep(ctx, records, job.RecordID(key+"fails"), "declined", "TOKEN-decided"))
	found, err := runner.Of(records).Read(ctx, job.RecordID(key+"aborts"))
	require.NoError(t, err)

	_, err = once.Do(ctx, records, key, func(context.Context) (string, error) { return "", errors.New("TOKEN-failure") })
	require.Error(t, err)
	described, err := once.Inspect(ctx, records, key)
	require.NoError(t, err)
	assert.Equal(t, "TOKEN-failure", described.Failure)
	dumps += v.dump()
	require.NoError(t, once.Settle(ctx, records, key, "TOKEN-settled"))

	shop, c := newShop(t, store), newOrder("/plain")
	shop.send(c, "502")
	for range 2 { // a repeat is no conflict, though it is sealed to other bytes
		require.NoError(t, idempotency.Settle(ctx, records, c.id(), idempotency.Answer{Status: http.StatusOK, Body: []byte("TOKEN-operator ")}))
	}
	assert.Equal(t, "TOKEN-operator ", shop.send(c, "").Body)
	return dumps + v.dump(), []string{found.Fingerprint, found.Job.Abort.Cause.Chain}
}

func TestUnderASecretADumpHasOnlyKeysLabelsAndNotes(t *testing.T) {
	inEachVault(t, func(t *testing.T, v vault) {
		dump, digests := storeEverything(t, v, v.open(t, secretA), "sealed")
		assert.NotContains(t, dump, "TOKEN-")
		for _, digest := range digests {
			assert.NotContains(t, dump, digest, "it would confirm a guess")
		}
		for _, readable := range []string{"job:checkout:sealedends", "POST /plain", "A-1001"} {
			assert.Contains(t, dump, readable)
		}

		dump, digests = storeEverything(t, v, v.open(t), "clear") // the same search finds each of them without the secret
		for _, token := range strings.Fields("step kept retried abort result input decided failure settled operator") {
			assert.True(t, strings.Contains(dump, "TOKEN-"+token), token)
		}
		assert.True(t, strings.Contains(dump, digests[0]))
	})
}

// rewritten returns a value with another payload and a checksum that is right.
func rewritten(t *testing.T, value string, change func(payload string) string) string {
	r, err := format.Codec{}.Decode("", value)
	require.NoError(t, err)
	r.Result = change(r.Result)
	return format.Codec{}.Encode("", r)
}

func flipped(text string) string {
	b := []byte(text)
	b[len(b)-20] ^= 1
	return string(b)
}

func TestAnAnswerThatWasMovedCutOrChangedIsNeverSent(t *testing.T) {
	inEachVault(t, func(t *testing.T, v vault) {
		for _, secrets := range [][][]byte{nil, {secretA}} {
			store := v.open(t, secrets...)
			shop, neighbour := newShop(t, store), newOrder("/reruns")
			shop.send(neighbour, "402")
			neighbours := v.get(neighbour.id())
			damages := map[string]func(string) string{
				"moved": func(string) string { return neighbours }, "changed": flipped,
				"cut": func(value string) string { return value[:len(value)-20] },
			}
			if secrets == nil {
				damages["changed under its checksum"] = func(value string) string { return rewritten(t, value, flipped) }
				damages["cut under its checksum"] = func(value string) string { return rewritten(t, value, func(p string) string { return p[:5] }) }
			}
			for name, damage := range damages {
				for _, status := range []string{"201", "502"} { // the route would run the second again
					c := newOrder("/reruns")
					shop.send(c, status)
					sound, runs, logged := v.get(c.id()), shop.runs.Load(), store.Logged("was changed, cut short or moved")
					damaged := damage(sound)
					v.set(c.id(), damaged)

					shop.send(c, "").Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
					assert.Equal(t, runs, shop.runs.Load(), name)
					assert.Equal(t, logged+1, store.Logged("was changed, cut short or moved"), name)
					if secrets != nil || name == "cut" || name == "changed" { // of the others only a retry can tell
						require.ErrorIs(t, once.Forget(t.Context(), store.Records, c.id()), record.ErrAltered, name)
					}
					if status == "201" && name != "moved" {
						require.Error(t, idempotency.Settle(t.Context(), store.Records, c.id(), idempotency.Answer{Status: http.StatusOK}), name)
					}
					assert.Equal(t, damaged, v.get(c.id()), name)
					v.set(c.id(), sound)
					assert.Equal(t, http.StatusCreated, shop.send(c, "").Status, name)
				}
			}
		}
	})
}

func work(t *testing.T, store *testkit.Store, job once.AnyJob) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	worker := testkit.Go(func() error { return once.Work(ctx, store.Records, job) })
	return func() {
		cancel()
		require.NoError(t, testkit.Receive(t, worker))
	}
}

func TestAServerWithoutTheSecretRunsNothingAndLosesNothing(t *testing.T) {
	inEachVault(t, func(t *testing.T, v vault) {
		ctx, right := t.Context(), v.open(t, secretA)
		var runs atomic.Int64
		job := once.Define("mail", func(_ context.Context, to string) (string, error) { return fmt.Sprint(to, runs.Add(1)), nil })
		shop, done, doubted := newShop(t, right), newOrder("/plain"), newOrder("/reruns")
		first := shop.send(done, "")
		shop.send(doubted, "502")
		require.NoError(t, job.Start(ctx, right.Records, "7", "bob"))
		ids := []string{done.id(), doubted.id(), job.RecordID("7")}
		values := func() []string { return []string{v.get(ids[0]), v.get(ids[1]), v.get(ids[2])} }
		before := values()

		for cause, wrong := range map[string]*testkit.Store{"opened without WithSecret": v.open(t), "WithSecret was given only": v.open(t, secretB)} {
			stranger := newShop(t, wrong)
			for _, c := range []order{done, doubted} {
				stranger.send(c, "").Refused(t, http.StatusInternalServerError, middleware.OutcomeUnknown)
			}
			assert.Zero(t, stranger.runs.Load())
			assert.Equal(t, 2, wrong.Logged(cause))

			require.ErrorContains(t, job.Start(ctx, wrong.Records, "7", "bob"), cause)
			_, err := job.Do(ctx, wrong.Records, "7", "bob")
			require.ErrorContains(t, err, cause)
			assert.Equal(t, 4, wrong.Logged(cause))
			for _, id := range ids {
				_, err := once.Inspect(ctx, wrong.Records, id)
				for _, err := range []error{
					err, once.Forget(ctx, wrong.Records, id), once.Settle(ctx, wrong.Records, id, 1), once.Cancel(ctx, wrong.Records, id),
					once.ForgetStep(ctx, wrong.Records, id, "a"), idempotency.Settle(ctx, wrong.Records, id, idempotency.Answer{Status: http.StatusOK}),
				} {
					require.ErrorContains(t, err, cause)
				}
			}
			doubts, err := once.ListInDoubt(ctx, wrong.Records)
			require.NoError(t, err)
			require.Len(t, doubts, 1)
			assert.Equal(t, []any{doubted.id(), once.Unreadable}, []any{doubts[0].Key, doubts[0].State})
			assert.Contains(t, doubts[0].Failure, cause)

			watching, stop := context.WithCancel(ctx)
			_ = once.Watch(watching, wrong.Records, time.Hour, func(ctx context.Context, r once.Record) error { // until it is stopped
				defer stop()
				assert.Error(t, once.Forget(ctx, wrong.Records, r.Key))
				return nil
			})
			stop()
			assert.Greater(t, wrong.Logged(cause), 4)
		}

		require.NoError(t, job.Start(ctx, right.Records, "7", "bob")) // it is due again
		wrong := v.open(t, secretB)
		defer work(t, wrong, job)()
		redistest.Await(t, "the worker leaves the job", func() bool { return wrong.Logged("left to a server that can open it") > 0 })
		assert.Equal(t, before, values())
		defer work(t, right, job)()
		redistest.Await(t, "the other worker ends the job", func() bool {
			found, _ := once.Inspect(ctx, right.Records, job.RecordID("7"))
			return found.State == once.Done
		})
		result, err := job.Do(ctx, right.Records, "7", "bob")
		assert.Equal(t, []any{"bob1", nil}, []any{result, err})
		assert.Equal(t, first.Body, shop.send(done, "").Body)
	})
}

func TestASecretIsAddedAndRotated(t *testing.T) {
	inEachVault(t, func(t *testing.T, v vault) {
		stages := []*testkit.Store{v.open(t), v.open(t, secretA), v.open(t, secretA, secretB), v.open(t, secretB, secretA), v.open(t, secretB)}
		var effects []int
		reached := 0
		job := once.Define("tour", func(ctx context.Context, _ int) (results []int, err error) {
			for i := range reached + 1 {
				result, err := once.Step(ctx, fmt.Sprint(i), func(context.Context) (int, error) { effects = append(effects, i); return i, nil })
				if err != nil {
					return nil, err
				}
				results = append(results, result)
			}
			if reached < len(stages)-1 {
				return nil, errors.New("not yet")
			}
			return results, nil
		})
		var shops []*tokenShop
		var orders []order
		var results []int
		for reached = range stages {
			results, _ = job.Do(t.Context(), stages[reached].Records, "7", 1)
			shops, orders = append(shops, newShop(t, stages[reached])), append(orders, newOrder("/plain"))
			shops[reached].send(orders[reached], "")
		}
		assert.Equal(t, [][]int{{0, 1, 2, 3, 4}, {0, 1, 2, 3, 4}}, [][]int{effects, results})

		for reader, want := range []string{"y----", "yyy--", "yyyyy", "yyyyy", "y--yy"} {
			got := ""
			for _, c := range orders {
				got += map[bool]string{true: "y", false: "-"}[shops[reader].send(c, "").Replayed()]
			}
			assert.Equal(t, want, got, "which answers stage %d replays", reader)
			assert.EqualValues(t, 1, shops[reader].runs.Load())
		}
	})
}

func TestAShortSecretIsRefused(t *testing.T) {
	short := []byte(strings.Repeat("s", 31))
	for want, secrets := range map[string][][]byte{"secret 1 has 0 bytes": {nil}, "secret 2 has 31 bytes": {secretA, short}} {
		_, err := redis.Open(t.Context(), testkit.Embedded(t).URL, redis.WithSecret(secrets[0], secrets[1:]...))
		require.ErrorContains(t, err, "WithSecret: "+want)
		_, err = sqlstore.Open(t.Context(), nil, sqlstore.WithSecret(secrets[0], secrets[1:]...))
		require.ErrorContains(t, err, "WithSecret: "+want)
	}
}

func TestAFailureLosesItsURLsQueryAndUser(t *testing.T) {
	errRefused := errors.New("see https://bank.test/errors?code=TOKEN-a")
	errOther := errors.New("see https://bank.test/errors?code=TOKEN-b")
	failure := &url.Error{Op: "Post", URL: "https://TOKEN-user:" + strings.Repeat("p", 1100) + "@bank.test/pay?key=TOKEN-key", Err: errRefused}
	const redacted = `Post "https://bank.test/pay": see https://bank.test/errors`
	inEachVault(t, func(t *testing.T, v vault) {
		ctx, store, dumps := t.Context(), v.open(t), ""
		_, err := once.Do(ctx, store.Records, "plain", func(context.Context) (int, error) { return 0, failure })
		assert.Equal(t, failure, err, "the caller gets its own error")
		found, err := once.Inspect(ctx, store.Records, "plain")
		require.NoError(t, err)
		assert.Equal(t, redacted, found.Failure)

		var met []error
		job := once.Define("pay", func(ctx context.Context, _ int) (int, error) {
			_, err := once.Step(ctx, "charge", func(context.Context) (int, error) { return 0, once.Retryable(failure) })
			_, _ = once.Step(ctx, "tell", func(context.Context) (int, error) { return 1, nil })
			if met = append(met, err); len(met) == 1 {
				return 0, failure
			}
			return 0, once.Abort(failure)
		})
		for range 3 {
			_, err = job.Do(ctx, store.Records, "7", 1)
			dumps += v.dump()
		}
		require.ErrorIs(t, err, once.ErrAborted)
		for _, kept := range []error{met[1], err} {
			require.ErrorContains(t, kept, redacted)
			require.ErrorIs(t, kept, errRefused)
			require.NotErrorIs(t, kept, errOther)
		}
		assert.Empty(t, tokensIn(dumps+store.Log(), "TOKEN"))
		assert.Equal(t, 2, store.Logged("https://bank.test/pay"))
	})
	assert.ErrorIs(t, record.KeptFailure{Text: redacted}, errRefused, "a failure that has lost its chain goes by its text")
}

func TestABatchRunsNoKeyWhoseSecretItLacks(t *testing.T) {
	inEachVault(t, func(t *testing.T, v vault) {
		right, wrong := v.open(t, secretA), v.open(t, secretB)
		modes := map[string]once.Option{"rerun": once.RerunOnFailure()}
		if right.Store == nil {
			modes["tx"] = once.InTx()
		}
		for name, mode := range modes {
			var ran []string
			batch := func(store *testkit.Store, keys ...string) error {
				return once.DoBatch(t.Context(), store.Records, keys, func(_ context.Context, fresh []string) error {
					ran = append(ran, fresh...)
					return nil
				}, mode)
			}
			a, b, c := name+"-a", name+"-b", name+"-c"
			require.NoError(t, batch(right, a, b))
			require.ErrorIs(t, batch(wrong, a, b, c), record.ErrSecretMissing)
			require.NoError(t, batch(right, a, b))
			assert.Equal(t, []string{a, b, c}, ran)
		}
	})
}
