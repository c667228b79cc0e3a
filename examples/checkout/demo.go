package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ginonce/ginonce/examples/internal/stage"
)

var points = []string{
	"before the order", "after the order", "between order and charge", "before the charge", "after the charge",
	"between charge and email", "before the email", "after the email", "before the answer",
}

func requestFor(order string) stage.Request {
	return stage.Request{Path: "/checkout", Body: fmt.Sprintf(`{"order_id":%q,"amount":100}`, order)}
}

// demo has a server die at each point of a checkout, and one more server take the retries.
func demo(ctx context.Context, shop *shop, outside *provider, out io.Writer) (err error) {
	for _, point := range points {
		server, err := stage.StartCopy(ctx, shop.settings)
		if err == nil {
			err = server.KillAt(ctx, point, requestFor(point))
		}
		if err != nil {
			return err
		}
	}
	server, err := stage.StartCopy(ctx, shop.settings)
	if err != nil {
		return err
	}
	defer server.Kill()

	var broken error
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "killed\tthe retry skipped\tlooked up\tran\torders\tcharges\temails")
	for _, order := range points {
		text, err := server.Send(ctx, requestFor(order))
		if err != nil {
			return err
		}
		var answer struct{ Did []string }
		var orders int
		err = shop.db.QueryRowContext(ctx, "SELECT count(*) FROM orders WHERE name = ?", order).Scan(&orders)
		if err = errors.Join(err, json.Unmarshal([]byte(text), &answer)); err != nil {
			return err
		}
		charges, emails := outside.count("charge", order), outside.count("email", order)
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\n", order, columns(answer.Did), orders, charges, emails)
		if orders != 1 || charges != 1 || emails == 0 {
			broken = errors.Join(broken, fmt.Errorf("killed %s: want one order, one charge and a receipt", order))
		}
	}
	err = table.Flush()
	fmt.Fprintln(out, "\nThe order is a transaction, and the charge has a look-up. The email has neither, and chooses a repeat over a loss.")
	return errors.Join(err, broken)
}

// columns sorts the steps into those that a run skipped, looked up and ran.
func columns(did []string) string {
	var skipped, lookedUp, ran []string
	for _, step := range []string{"order", "charge", "email"} {
		wasLookedUp, hasRun := slices.Contains(did, "looked up "+step), slices.Contains(did, "ran "+step)
		if wasLookedUp {
			lookedUp = append(lookedUp, step)
		}
		if hasRun {
			ran = append(ran, step)
		} else if !wasLookedUp {
			skipped = append(skipped, step)
		}
	}
	cell := func(steps []string) string { return cmp.Or(strings.Join(steps, ", "), "-") }
	return cell(skipped) + "\t" + cell(lookedUp) + "\t" + cell(ran)
}
