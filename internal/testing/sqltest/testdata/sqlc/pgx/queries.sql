-- name: Add :exec
INSERT INTO entries (k) VALUES ($1);

-- name: AddInBatch :batchexec
INSERT INTO entries (k) VALUES ($1);

-- name: AddAndReturn :batchone
INSERT INTO entries (k) VALUES ($1) RETURNING k;

-- name: Copy :copyfrom
INSERT INTO entries (k) VALUES ($1);

-- name: CountAtCommit :one
SELECT count(CASE WHEN k <> '; commit' THEN 1 END) FROM entries WHERE k = $1;

-- name: List :many
SELECT k FROM entries WHERE k = $1;

-- name: ListInBatch :batchmany
SELECT k FROM entries WHERE k = $1;
