package format

import (
	"strings"

	"github.com/ginonce/ginonce/internal/record"
)

// A value may hold megabytes of results, and a duplicate should not have to fetch them to be refused.
// So a claim that finds a value of more than Large bytes first gets only StartSize of them.
const (
	Large     = 64 << 10
	StartSize = 4 << 10
)

func decodeStart(start string) *record.Record {
	head, rest, _ := strings.Cut(start, "\n")
	words := strings.Split(head, " ")
	if len(words) != headFields || words[0] != version2 && words[0] != version3 {
		return nil
	}
	r, fieldsSize, err := decodeHead([headFields]string(words))
	if err != nil {
		return nil
	}
	if words[0] == version3 {
		r.Job = &record.Job{}
		return r
	}
	var d decoder
	cut := fieldsSize > int64(len(rest))
	rest = rest[:min(fieldsSize, int64(len(rest)))]
	for rest != "" && (rest[0] == tagFailure || rest[0] == tagLabel) { // only these come before tagLegacy
		d.next(&rest)
	}
	if d.malformed || rest == "" && cut {
		return nil
	}
	r.Legacy = rest != "" && rest[0] == tagLegacy
	return r
}
