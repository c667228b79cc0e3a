// Package ginonce makes a payment, an email or a stock change happen once, though people
// double-click, clients retry and servers die. It has no code of its own. Start with one of these:
//
//   - [github.com/ginonce/ginonce/middleware/idempotency] replays a request's first answer.
//   - [github.com/ginonce/ginonce/middleware/dedup] turns duplicates away while a request runs.
//   - [github.com/ginonce/ginonce/middleware/by] says what makes two requests the same.
//   - [github.com/ginonce/ginonce/middleware/nethttp] runs those guards on net/http.
//   - [github.com/ginonce/ginonce/client] retries a request under one key.
//   - [github.com/ginonce/ginonce/component/once] runs a function, a step or a job once, and has
//     jobs that wait, are unique or are debounced.
//   - [github.com/ginonce/ginonce/component/lock] locks a resource.
//   - [github.com/ginonce/ginonce/redis] and [github.com/ginonce/ginonce/sqlstore] open a store.
//   - [github.com/ginonce/ginonce/sqlstore/pgxstore] opens one on a pgxpool.
//   - [github.com/ginonce/ginonce/console] lets an operator settle what a crash has left.
//
// # Glossary
//
// The docs and the code use each of these words for one thing.
//
//   - Work is what must happen once: a request's handler, a function given to once.Do, or a job.
//   - A step is a part of the work whose result is stored.
//   - A job is work in steps whose input is stored, so that a worker on any server can end it.
//     Once the decision to abort the job is stored, each step's undo takes its effect back.
//   - A guard is the middleware that keeps duplicates from a handler.
//   - A store keeps records and locks, in Redis or an SQL database. Its back end is the code that speaks to that server.
//   - A key tells one piece of work from another. A request's key counts only within its scope, which is
//     usually the route, and for its caller, who is usually the user.
//   - A fingerprint is a digest of the work's input, which a retry must repeat. A request's input is its payload.
//   - A record is what the store knows of one piece of work. Its id is derived from the key.
//     Its retention is how long the store keeps it.
//   - An attempt is one try at the work. It claims the record, and is its owner until it stores an ending,
//     which says how the work ended. It has met the steps that its code has called.
//   - A run is a job from its start to its ending, with all its attempts. A key has further runs if its job has
//     Unique, Latest or Debounce.
//   - A job waits when it has returned RetryAfter, or is delayed or debounced. A back-off is the pause after a failure.
//     A wake ends a back-off or a RetryAfter.
//   - A lease is how long a claim lasts unless its owner renews it. When it runs out, it has lapsed,
//     and another attempt may take the record over.
//   - A verdict says how work or a step has ended: done, rejected, not started, or in doubt.
//   - A replay is a stored answer or result that is given again. A refusal is the library's own no, such as a 409.
//   - Work is in doubt if it may or may not have had its effect. It is interrupted if some steps
//     are done and a retry can resume it. Either way it is unfinished.
//   - Evidence ends doubt: a result, a rejection, which is a provider's final no, or an operator's decision.
//   - A look-up, or for a request a recovery handler, finds out how work in doubt has ended.
//   - An operator settles unfinished work by giving its result, or forgets it so that it may run again.
//   - A provider is an outside service, such as a bank. The work sends it a provider key, so that it can catch a repeat too.
//   - A job that has not ended has an entry among the due jobs, which says when a worker should look at it.
//   - What is sealed is stored encrypted: an answer under its request's key, and a whole record under the store's secret.
//   - A fence is a number that rises with each holder of a lock.
//
// docs/architecture.md follows a request, a step and a job through the code.
package ginonce
