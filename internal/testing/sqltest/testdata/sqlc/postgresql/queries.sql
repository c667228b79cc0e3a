-- name: AddFriend :exec
INSERT INTO entries (k) VALUES ($1);

-- name: RecordSpend :exec
INSERT INTO entries (k) VALUES ($1);

-- name: InsertBlock :exec
INSERT INTO entries (k) VALUES ($1);

-- name: CountAtCommit :one
SELECT count(CASE WHEN k <> '; commit' THEN 1 END) FROM entries WHERE k = $1;
