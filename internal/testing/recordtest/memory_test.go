package recordtest_test

import (
	"testing"

	"github.com/ginonce/ginonce/internal/testing/recordtest"
)

func TestMemory(t *testing.T) { recordtest.Run(t, recordtest.NewMemory()) }
