package mysql

import (
	"context"

	"github.com/ginonce/ginonce/internal/sql/dialect"
	"github.com/ginonce/ginonce/internal/sql/dialect/common"
)

// oldServer is the dialect of a server without JSON_TABLE or SKIP LOCKED: one before MySQL 8 or MariaDB 10.6.
// It reads a set one record at a time. It skips every row of a set that is to be changed, so each caller tries alone.
type oldServer struct{ *tables }

// takesSets asks the server, since the version that it gives may be a proxy's.
func takesSets(ctx context.Context, conn dialect.Conn) bool {
	return common.Each(ctx, inlining{conn}, "SELECT count(*) FROM "+tableB(common.Lookups.Columns), []any{[]byte("[]")}, func() {}, new(int)) == nil
}

func (o oldServer) Read(db dialect.DB, lookups []dialect.Lookup) ([]*dialect.Snapshot, error) {
	return dialect.Run(db, dialect.Reads, func(ctx context.Context, conn dialect.Conn) (found []*dialect.Snapshot, err error) {
		found = make([]*dialect.Snapshot, len(lookups))
		for i := 0; i < len(lookups) && err == nil; i++ {
			found[i], err = o.ReadOne(dialect.On(ctx, conn), lookups[i])
		}
		return found, err
	})
}

func (o oldServer) Peek(db dialect.DB, lookups []dialect.Lookup) ([]*dialect.Snapshot, error) {
	return o.Read(db, lookups)
}

func (o oldServer) Update(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	return onlyAlone(db, changes, o.UpdateOne)
}

func (o oldServer) Delete(db dialect.DB, changes []dialect.Change) ([]bool, error) {
	return onlyAlone(db, changes, o.DeleteOne)
}

func (o oldServer) Append(db dialect.DB, steps []dialect.Step) ([]bool, error) {
	return onlyAlone(db, steps, o.AppendOne)
}

func onlyAlone[T any](db dialect.DB, items []T, write func(dialect.DB, T) ([]bool, error)) ([]bool, error) {
	if len(items) > 1 {
		return make([]bool, len(items)), nil
	}
	return write(db, items[0])
}
