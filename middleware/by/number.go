package by

import (
	"strconv"
	"strings"
)

// maxPadding keeps a short literal such as 1e999999 from becoming a long value.
const maxPadding = 64

// plainNumber gives every spelling of a JSON number one text, without rounding.
func plainNumber(literal string) string {
	unsigned, negative := strings.CutPrefix(literal, "-")
	mantissa, power, hasPower := strings.Cut(strings.ToLower(unsigned), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	var exponent int64
	if hasPower {
		var err error
		if exponent, err = strconv.ParseInt(power, 10, 32); err != nil {
			return literal // no Go type holds it
		}
	}
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return "0"
	}
	exponent += int64(len(padded) - len(digits) - len(fraction))

	var text string
	switch point := int64(len(digits)) + exponent; {
	case exponent > maxPadding || point < -maxPadding:
		text = digits + "e" + strconv.FormatInt(exponent, 10)
	case exponent >= 0:
		text = digits + strings.Repeat("0", int(exponent))
	case point > 0:
		text = digits[:point] + "." + digits[point:]
	default:
		text = "0." + strings.Repeat("0", int(-point)) + digits
	}
	if negative {
		return "-" + text
	}
	return text
}
