-- name: AddFriend :exec
INSERT INTO entries (k) VALUES (?);

-- name: RecordSpend :exec
INSERT INTO entries (k) VALUES (?);

-- name: InsertBlock :exec
INSERT INTO entries (k) VALUES (?);

-- name: CountAtCommit :one
SELECT count(CASE WHEN k <> '; commit' THEN 1 END) FROM entries WHERE k = ?;
