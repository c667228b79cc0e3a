package pgxstore_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/sqlstore/pgxstore"
)

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	store, err := pgxstore.Open(ctx, pool)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	defer func() { _ = store.Close() }()

	balance, err := once.Do(ctx, store, "credit:7", func(ctx context.Context) (balance int, err error) {
		err = pgxstore.Tx(ctx).QueryRow(ctx, "UPDATE accounts SET balance = balance + 5 RETURNING balance").Scan(&balance)
		return balance, err
	}, once.InTx())
	log.Println(balance, err)
}
