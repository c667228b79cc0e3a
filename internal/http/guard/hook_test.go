package guard

import (
	"bytes"
	"io"
	"reflect"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheHookIsProvedInSilence(t *testing.T) {
	defer func(w io.Writer, mode string) { gin.DefaultWriter = w; gin.SetMode(mode) }(gin.DefaultWriter, gin.Mode())
	var printed bytes.Buffer
	gin.DefaultWriter = &printed
	gin.SetMode(gin.DebugMode)
	require.NoError(t, checkHook())
	assert.Empty(t, printed.String())
	assert.Equal(t, gin.DebugMode, gin.Mode())
}

func TestAGinThatHasChangedIsRefused(t *testing.T) {
	defer func(field reflect.StructField) { ginWriterField = field }(ginWriterField)
	ginWriterField = reflect.StructField{}
	assert.ErrorContains(t, checkHook(), "is not supported")
}
