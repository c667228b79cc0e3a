package runner

import "sync"

// A record's id does not give away a guard's scope, and a job's key is no id without the job's name. So a process
// remembers both, for an operator's search.

// jobNames has those that this process has defined, on whichever store they run.
var jobNames sync.Map

// NoteJobName remembers the name of a job.
func NoteJobName(name string) { jobNames.Store(name, nil) }

// JobNames returns those that this process has noted.
func JobNames() (names []string) {
	for name := range jobNames.Range {
		names = append(names, name.(string))
	}
	return names
}

// NoteScope remembers a guard's scope. An alias is one of WithScope or Formerly, which clients may reach by any path.
func (s *Store) NoteScope(scope string, alias bool) {
	if _, known := s.scopes.Load(scope); !known || alias {
		s.scopes.Store(scope, alias)
	}
}

// Scopes returns those that this process has noted, and whether each is an alias.
func (s *Store) Scopes() map[string]bool {
	scopes := map[string]bool{}
	for scope, alias := range s.scopes.Range {
		scopes[scope.(string)] = alias.(bool)
	}
	return scopes
}
