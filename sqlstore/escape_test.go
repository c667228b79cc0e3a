package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/component/once"
	"github.com/ginonce/ginonce/internal/testing/sqltest"
	"github.com/ginonce/ginonce/internal/testing/testkit"
	"github.com/ginonce/ginonce/sqlstore"
)

// What may become of work in a transaction.
const (
	together = "its writes and its record commit"
	neither  = "nothing commits, and a retry runs"
	inDoubt  = "some writes commit, and the record is in doubt"
)

// outcomeOf runs work that ignores its statements' errors, as a job and as a step. In them, ADD enters the work's key.
func (l *ledger) outcomeOf(t *testing.T, statements ...string) string {
	var outcomes []string
	for _, inSteps := range []bool{false, true} {
		key, runs := rand.Text(), 0
		work := func(ctx context.Context) (int, error) { //nolint:unparam // once.Do wants this shape
			if runs++; runs > 1 {
				return runs, nil
			}
			for _, statement := range statements {
				_ = l.InTx(ctx, strings.ReplaceAll(statement, "ADD", "INSERT INTO entries VALUES ('"+key+"')"))
			}
			return runs, nil
		}
		do := func() (err error) {
			if inSteps {
				_, err = once.Do(t.Context(), l.Records, key, func(ctx context.Context) (int, error) {
					return once.Step(ctx, "enter", work, once.InTx())
				}, once.InSteps())
			} else {
				_, err = once.Do(t.Context(), l.Records, key, work, once.InTx())
			}
			return err
		}
		switch first, second, entries := do(), do(), l.entries(key); {
		case first == nil && second == nil && runs == 1 && entries > 0:
			outcomes = append(outcomes, together)
		case first != nil && second == nil && runs == 2 && entries == 0:
			outcomes = append(outcomes, neither)
		case first != nil && errors.Is(second, once.ErrOutcomeUnknown) && runs == 1:
			outcomes = append(outcomes, inDoubt)
		default:
			t.Errorf("%q: %d runs, %d entries, errors %v and %v", statements, runs, entries, first, second)
			return ""
		}
	}
	assert.Equal(t, outcomes[0], outcomes[1], statements)
	return outcomes[0]
}

func TestWhateverTheWorkSendsItsWritesStayWithItsRecord(t *testing.T) {
	t.Parallel()
	everywhere := map[string][][]string{
		together: {
			{"-- name: AddFriend :exec\nADD"},
			{"-- commit comes later\nADD;\n"},
			{"/* rollback; */ ADD"},
			{"ADD", "SELECT CASE WHEN 1 = 1 THEN '; commit' END; SELECT 1"},
			{"SAVEPOINT a", "ADD", "SELECT nonsense", "ROLLBACK TO SAVEPOINT a", "ADD", "RELEASE SAVEPOINT a"},
			{"SAVEPOINT a; ADD; ROLLBACK TO a; ADD"},
			{"CREATE TEMPORARY TABLE IF NOT EXISTS notes (n INTEGER)", "INSERT INTO notes VALUES (1)", "ADD"},
		},
		neither: {
			{"ADD", "COMMIT", "ADD"},
			{"ADD", "-- no rollback here\nCOMMIT"},
			{"ADD", "/* a */ Commit /* b */ ;"},
			{"ADD; COMMIT; ADD"},
			{"ADD; COMMIT; BEGIN"},
			{"ADD", "ROLLBACK", "ADD"},
			{"SAVEPOINT a", "ADD", "ROLLBACK TO a", "ADD", "COMMIT"},
		},
	}
	only := map[sqlstore.Dialect]map[string][][]string{
		sqlstore.PostgreSQL: {
			together: {{"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "ADD"}, {"BEGIN", "ADD"}, {"DO $$ BEGIN ADD; END $$"}, {"SELECT $$; rollback$$; ADD"}},
			neither: {
				{"ADD", "END"}, {"ADD", "-- a\rCOMMIT\n"}, {"ADD", "/* /* a */ b */ COMMIT"}, {"ADD", "COMMIT AND CHAIN", "ADD"},
				{"ADD", "ROLLBACK AND CHAIN", "ADD"}, {"ADD", "ABORT"}, {"ADD", "PREPARE TRANSACTION 'a'"}, {"ADD", "CALL commits()"},
				{"ADD", "CLOSE ALL", "COMMIT"}, {"SELECT nonsense", "COMMIT; ADD"},
				{"ADD; SELECT 1 / 0 AS close"}, {"-- may fail; then we abort\nSELECT nonsense"}, {"ADD; SELECT nonsense; ROLLBACK"},
				{"ROLLBACK; ADD"}, {"ADD; CLOSE ALL; COMMIT"}, {"ROLLBACK; ADD; COMMIT; BEGIN; SELECT nonsense"},
				{"SAVEPOINT a", "SELECT nonsense", "COMMIT; ADD"}, {`SELECT $a$ ' $a$, E'\'', '\' /* /* */ ' */; ABORT; ADD`},
			},
		},
		sqlstore.MySQL: {
			together: {{"ADD", "SET autocommit = 0"}, {"ADD", "CALL reads_only()", "SELECT nonsense", "ADD"}, {"SELECT nonsense", "ADD"}},
			neither: {
				{"ADD", "# a\nCOMMIT"}, {"ADD", "BEGIN"}, {"ADD", "TRUNCATE seats"}, {"ADD", "LOCK TABLES entries WRITE"}, {"ROLLBACK; ADD"},
				{"ADD", "CALL reads_only()", "COMMIT"},
			},
			inDoubt: {
				{"ADD", "CALL commits()"}, {"ADD", "CALL hides()", "ADD"}, {"ADD", "/*!50000 COMMIT */"}, {"ADD", "SET autocommit = 0", "SET autocommit = 1"},
				{"ADD", "PREPARE p FROM 'CREATE TABLE more (n INTEGER)'", "EXECUTE p"}, {"ADD", "/*!50000 ROLLBACK AND CHAIN NO RELEASE */; ADD; CALL commits()"},
			},
		},
		sqlstore.SQLite: {
			together: {{"CREATE TRIGGER IF NOT EXISTS t AFTER INSERT ON seats BEGIN SELECT CASE WHEN 1 THEN 1 END; END; ADD"}, {`SELECT 1 AS "; end"`, "ADD"}},
			neither: {
				{"ADD", "END TRANSACTION"}, {"ROLLBACK; ADD"}, {"ADD;\ufeffCOMMIT"}, {"ADD; SELECT 'it''s'; COMMIT"},
				{"ADD; CREATE TEMP TRIGGER u AFTER INSERT ON seats BEGIN SELECT 1; END; END"}, {"ADD", "INSERT OR ROLLBACK INTO seats VALUES (1), (1)", "ADD"},
			},
		},
	}
	sqltest.Each(t, all, func(t *testing.T, d sqltest.Database) {
		if d.Dialect == sqlstore.MySQL {
			d.DSN += "?multiStatements=true"
		}
		l := newLedger(t, d, 4)
		d.Exec(t, l.db, "CREATE TABLE seats (n INTEGER UNIQUE)")
		switch d.Dialect {
		case sqlstore.PostgreSQL:
			d.Exec(t, l.db, "CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'")
		case sqlstore.MySQL:
			d.Exec(t, l.db, "CREATE PROCEDURE commits() COMMIT")
			d.Exec(t, l.db, "CREATE PROCEDURE reads_only() DO 1")
			d.Exec(t, l.db, "CREATE PROCEDURE hides() BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END; ROLLBACK; END")
		}
		for _, table := range []map[string][][]string{everywhere, only[d.Dialect]} {
			for want, works := range table {
				for _, statements := range works {
					assert.Equal(t, want, l.outcomeOf(t, statements...), "%q", statements)
				}
			}
		}
		if d.Dialect == sqlstore.MySQL {
			d.Exec(t, l.db, "CREATE TABLE lasting (n INTEGER) ENGINE=MyISAM")
			assert.Equal(t, inDoubt, l.outcomeOf(t, "INSERT INTO lasting VALUES (1)", "COMMIT"))
		}
	})
}

func TestAPreparedStatementDoesNotOutlastTheTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|PostgreSQL|M)", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		var prepared *sql.Stmt
		_, err := once.Do(t.Context(), l.Records, "k", func(ctx context.Context) (_ bool, err error) {
			prepared, err = sqlstore.Tx(ctx).PrepareContext(ctx, d.SQL("INSERT INTO entries VALUES (?)"))
			require.NoError(t, err)
			_, _ = sqlstore.Tx(ctx).ExecContext(ctx, "ROLLBACK")
			_, err = prepared.Exec("stray")
			assert.Error(t, err)
			return true, nil
		}, once.InTx())
		require.ErrorIs(t, err, once.ErrUnavailable)
		_, err = prepared.Exec("stray")
		require.Error(t, err)
		assert.Zero(t, l.entries("stray"))
	})
}

func TestRowsAndStatementsBehaveAsInAnyTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^(SQLite|PostgreSQL|M)", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		_, err := once.Do(t.Context(), l.Records, "k", func(ctx context.Context) (bool, error) {
			tx := sqlstore.Tx(ctx)
			rows, err := tx.QueryContext(ctx, "SELECT 1 UNION SELECT 2")
			require.NoError(t, err)
			require.True(t, rows.Next())
			if err := l.enter(ctx, "beside open rows"); d.Dialect != sqlstore.SQLite {
				require.ErrorContains(t, err, "still open")
			}
			require.NoError(t, rows.Close())

			require.NoError(t, tx.QueryRowContext(ctx, "SELECT 'never scanned'").Err())
			require.ErrorIs(t, tx.QueryRowContext(ctx, "SELECT k FROM entries WHERE k = ''").Scan(new(string)), sql.ErrNoRows)
			shared, err := tx.PrepareContext(ctx, "INSERT INTO entries VALUES ('k')")
			require.NoError(t, err)
			return true, errors.Join(testkit.Crowd(16, func(int) error {
				_, first := shared.ExecContext(ctx)
				_, second := shared.ExecContext(ctx)
				return errors.Join(first, second)
			})...)
		}, once.InTx())
		require.NoError(t, err)
		assert.Equal(t, 32, l.entries("k"))
	})
}

func TestCopyInWithLibPQ(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL pq", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		_, err := once.Do(t.Context(), l.Records, "k", func(ctx context.Context) (bool, error) {
			_, err := sqlstore.Tx(ctx).ExecContext(ctx, "SAVEPOINT a")
			require.NoError(t, err)
			copyIn, err := sqlstore.Tx(ctx).PrepareContext(ctx, "COPY entries (k) FROM STDIN")
			require.NoError(t, err)
			for _, args := range [][]any{{"k"}, {"k"}, nil} {
				_, err = copyIn.ExecContext(ctx, args...)
				require.NoError(t, err)
			}
			return true, copyIn.Close()
		}, once.InTx())
		require.NoError(t, err)
		assert.Equal(t, 2, l.entries("k"))
	})
}

func TestWorkForATenantCommitsAndLeavesThePoolAsItWas(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, servers+"|PgBouncer|pgx", func(t *testing.T, d sqltest.Database) {
		l, north := newLedger(t, d, 3), "n"+strings.ToLower(rand.Text())
		d.Exec(t, l.db, "CREATE SCHEMA "+north)
		d.Exec(t, l.db, "CREATE TABLE "+north+".entries (k VARCHAR(200))")
		ways, session := []string{"USE " + north}, "SELECT DATABASE()"
		if d.Dialect == sqlstore.PostgreSQL {
			d.Exec(t, l.db, strings.ReplaceAll("CREATE ROLE N; GRANT USAGE ON SCHEMA N TO N; GRANT ALL ON N.entries TO N;"+
				"CREATE FUNCTION become() RETURNS void LANGUAGE plpgsql AS 'begin set local role N; set local search_path to N; end'", " N", " "+north))
			inSchema := "SET LOCAL search_path TO " + north
			ways = []string{inSchema, inSchema + "|SET LOCAL ROLE " + north, inSchema + "|SET ROLE " + north,
				inSchema + "|SELECT set_config('role', '" + north + "', true)", inSchema + "|SET LOCAL SESSION AUTHORIZATION " + north}
			session = "SELECT current_user || current_setting('search_path')"
		}
		before := d.Column(t, l.db, session)
		do := func(way string) error {
			_, err := once.Do(t.Context(), l.Records, way, func(ctx context.Context) (bool, error) {
				for statement := range strings.SplitSeq(way, "|") {
					require.NoError(t, l.InTx(ctx, statement))
				}
				return true, l.enter(ctx, "k")
			}, once.InTx())
			return err
		}
		for _, way := range ways {
			require.NoError(t, do(way), way)
			require.NoError(t, do(way), way)
		}
		if hidden := "SELECT become()"; d.Dialect == sqlstore.PostgreSQL {
			require.Error(t, do(hidden), "the store learns from this")
			require.NoError(t, do(hidden))
			ways = append(ways, hidden)
		}
		assert.Len(t, d.Column(t, l.db, "SELECT k FROM "+north+".entries"), len(ways))
		for range 3 {
			conn, err := l.db.Conn(t.Context())
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
			var after string
			require.NoError(t, conn.QueryRowContext(t.Context(), session).Scan(&after))
			assert.Equal(t, before[0], after)
		}
	})
}

func TestANameThatPgxHasPreparedDoesNotEndTheTransaction(t *testing.T) {
	t.Parallel()
	sqltest.Each(t, "^PostgreSQL$", func(t *testing.T, d sqltest.Database) {
		l := newLedger(t, d, 4)
		config, err := pgx.ParseConfig(d.DSN)
		require.NoError(t, err)
		db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
			_, first := conn.Prepare(ctx, "finish", "COMMIT")
			_, second := conn.Prepare(ctx, "take it back", "ROLLBACK")
			return errors.Join(first, second)
		}))
		t.Cleanup(func() { _ = db.Close() })
		l.Store = sqltest.Open(t, db)
		for _, name := range []string{"finish", "take it back"} {
			assert.Equal(t, neither, l.outcomeOf(t, "ADD", name, "ADD", "SELECT nonsense"), name)
		}
	})
}
