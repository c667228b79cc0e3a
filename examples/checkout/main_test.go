package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ginonce/ginonce/examples/internal/stage"
	"github.com/ginonce/ginonce/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	if stage.IsCopy(new(settings)) {
		main()
		return
	}
	testkit.Main(m)
}

func TestDemo(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), true, "", &out))
	assert.Regexp(t, `after the charge +order +charge +email +1 +1 +1`, out.String())
	assert.Regexp(t, `before the charge +order +charge +charge, email +1 +1 +1`, out.String())
}
