// Package console is the operator's page. It lists unfinished work and jobs, finds and explains a record, and
// settles, forgets, cancels or retries it. It needs no scripts.
//
// # Decisions
//
// A decision fails if the record has changed since it was read. For settling and cancelling, retries that get no
// further are no change. For forgetting, every one that runs something is. If an attempt is under way, the
// decision waits up to 15 seconds for it. One that is sent twice is carried out once, and is logged once.
//
// A decision may have a reason of up to 400 bytes. The log has that, and so has the record's history, with who
// decided and when. To forget a whole record is to lose its history.
//
// A result must have the shape of the type that reads it, member for member. An answer must have a known content
// type, and be well formed if its type is JSON or XML; idempotency.Settle takes any. Both can be corrected afterwards.
// If the type has changed since, say so with the correction ("type_changed": true), which may then have any shape.
//
// # Cost
//
// A page reads a bounded number of records, in batches. The list reads 1,000 that may be unfinished, and more
// until a page is full, up to 10,000. Of each job's name it reads up to 2,000, and counts those that are due up to
// 10,000. Up to 256 of them may be starts that no worker has taken from the inbox yet. Its counts and its order are of
// those, and a link leads to the next part, which may have some jobs again. On Redis, a list that needs such a link goes
// by the index alone. Records that the index lacks are then found by once.Watch.
//
// # JSON
//
// With "Accept: application/json", or a body of that type, the same addresses serve scripts:
//
//	GET  ?label=&note=&exact=&page=&from=  what Watch reports; note also matches a key; from takes the answer's "next"
//	GET  ?condition=&name=                 the same for all work in a condition, or in "any"
//	GET  jobs                              for each name its counts, "late_ns" and "unserved"
//	GET  jobs?name=&condition=&page=&from= the same for one name, and its jobs
//	GET  record?id=                        a once.Record, with "revision", "actions", "shape", "condition", "ended", "latest_failure" and "job"
//	GET  input?id=                         a job's input; this is logged
//	GET  find                              the routes and job names that are known
//	POST find                              {"id"}, {"job", "key"} or {"route", "caller", "key", "params"}
//	POST change?id=                        {"action", "revision", "step", "result", "reason"}
//	POST retry?name=                       {"reason"} or nothing; tries the name's failing jobs now; repeat it while "more" is true
//
// The list's "unfinished" and "conditions" count all work that has not ended, as the page does. A condition is
// "needs_person", "unreadable", "failing", "due", "running" or "waiting". The conditions "timed_out" and "set_aside"
// count as failing, and "delayed" and "debounced" as waiting. Work that is "retrying" is given as between its retries.
// A record's "address" has its id escaped, which also serves a key that is not UTF-8.
//
// In find, the parts of a caller or key have a line each. A job's name may be left out. Several matches give 300 and
// "records", and none gives 404 and "unsearched".
//
// An action is "settle", "forget", "cancel" or "retry"; the last needs no revision. To cancel with a step is to
// forget that step too. A request is settled with
// "status", "content_type" and "body" in place of "result", and an undo with neither. The answer is
// {"done": action}, with "repeated" if it was stored before. An error has "error", and perhaps "field". Its status
// is 409 if the record has changed or is busy, and 422 for a decision that is refused. After 503 the decision
// may be stored or not, so send it again.
package console
