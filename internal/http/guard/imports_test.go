package guard

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Package middleware imports nothing of ours, and those below it import internal/http.
func TestImportsPointOneWay(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", "../...").Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"ginonce/middleware"}, regexp.MustCompile(`ginonce/middleware.*`).FindAllString(string(linked), -1))
}
