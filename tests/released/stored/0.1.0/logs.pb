

INFO