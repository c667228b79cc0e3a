package record

// Refuses reports whether a record turns next away, whatever its steps and its result are.
// A back end's Claim may then return it without them.
func (r *Record) Refuses(next *Record) bool {
	if r.Job != nil { // other input may be one that was aborted before
		return r.InProgress() && r.Fingerprint == next.Fingerprint
	}
	otherWork := !r.Legacy && r.Fingerprint != next.Fingerprint
	return r.InProgress() || otherWork && (r.State == Done || r.State == InDoubt || r.State == Interrupted)
}
