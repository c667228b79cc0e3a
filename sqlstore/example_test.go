package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleTx() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "example"))
	defer func() { _ = os.RemoveAll(dir) }()
	db := must(sql.Open("sqlite", filepath.Join(dir, "bank.db?_pragma=busy_timeout(5000)")))
	defer func() { _ = db.Close() }()
	must(db.Exec("CREATE TABLE accounts (balance INTEGER); INSERT INTO accounts VALUES (0)"))
	store := must(sqlstore.Open(ctx, db))
	defer func() { _ = store.Close() }()

	for _, failure := range []error{errors.New("it failed after the write"), nil, nil} {
		balance, err := once.Do(ctx, store, "credit:7", func(ctx context.Context) (balance int, err error) {
			err = sqlstore.Tx(ctx).QueryRowContext(ctx, "UPDATE accounts SET balance = balance + 5 RETURNING balance").Scan(&balance)
			return balance, errors.Join(err, failure)
		}, once.InTx())
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(balance)
	}
	// Output:
	// it failed after the write
	// 5
	// 5
}
