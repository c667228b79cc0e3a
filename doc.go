// Package ginonce makes a payment, an email or a stock change happen once, though people
// double-click, clients retry and servers die. It has no code of its own. Start with one of these:
//
//   - [github.com/ginonce/ginonce/middleware/idempotency] replays a request's first answer.
//   - [github.com/ginonce/ginonce/middleware/dedup] turns duplicates away while a request runs.
//   - [github.com/ginonce/ginonce/middleware/by] says what makes two requests the same.
//   - [github.com/ginonce/ginonce/middleware/nethttp] runs those guards on net/http.
//   - [github.com/ginonce/ginonce/client] retries a request under one key.
//   - [github.com/ginonce/ginonce/component/once] runs a job or a step once.
//   - [github.com/ginonce/ginonce/component/lock] locks a resource.
//   - [github.com/ginonce/ginonce/redis] and [github.com/ginonce/ginonce/sqlstore] open a store.
//   - [github.com/ginonce/ginonce/sqlstore/pgxstore] opens one on a pgxpool.
//   - [github.com/ginonce/ginonce/console] lets an operator settle what a crash has left.
//
// # Glossary
//
// The docs and the code use each of these words for one thing.
//
//   - Work is what must happen once: a request's handler, or a job. A step is a part of it whose result is stored.
//   - A job of once.Define is work in steps whose input is stored, so that a worker on any server can end it.
//     If it is aborted, each step's undo takes its effect back.
//   - A guard is the middleware that stands before a handler.
//   - A store keeps records and locks, in Redis or an SQL database. Its back end is the code that speaks to that.
//   - A key tells one piece of work from another. A fingerprint is a digest of its input, which a retry must repeat.
//   - A record is what the store knows of one piece of work. Its id is derived from the key.
//   - An attempt is one try at the work. It claims the record, and is its owner until it stores an ending.
//   - A lease is how long a claim lasts unless its owner renews it. When it runs out, it has lapsed,
//     and another attempt may take the record over.
//   - A verdict is a guard's judgement of an answer: done, rejected, not started, or in doubt.
//   - A replay is a stored answer that is sent again. A refusal is an answer of the guard's own, such as 409.
//   - Work is in doubt if it may or may not have had its effect. It is interrupted if some steps
//     are done and a retry can resume it. Either way it is unfinished.
//   - A look-up, or for a request a recovery handler, finds out how work in doubt has ended.
//   - An operator settles unfinished work by giving its result, or forgets it so that it may run again.
//   - A provider key is what the work sends to a bank or a mailer, so that this can catch a repeat too.
//   - What is sealed is stored encrypted: an answer under its request's key, and a whole record under the store's secret.
//   - A fence is a number that rises with each holder of a lock.
//
// docs/architecture.md follows one request through the code.
package ginonce
