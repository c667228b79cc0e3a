package recordtest_test

import (
	"testing"

	"github.com/ginonce/ginonce/internal/record/recordtest"
)

func TestMemory(t *testing.T) { recordtest.Run(t, recordtest.NewMemory()) }
