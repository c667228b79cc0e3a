package record

// Refuses reports whether a record turns next away, whatever its steps and its payload are.
// A back end's Claim may then return it without them.
func (r *Record) Refuses(next *Record) bool {
	otherWork := !r.Legacy && r.Fingerprint != next.Fingerprint
	return r.InProgress() || otherWork && (r.State == Done || r.State == InDoubt || r.State == Interrupted)
}
