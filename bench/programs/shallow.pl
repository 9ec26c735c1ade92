# Hashes, sorting and patterns for so many seconds: short stacks over few addresses.
my $end = time + shift;
while (time < $end) {
    my %rows = map { ("k$_" => [$_, "x" x ($_ % 50)]) } 1 .. 20000;
    my $text = join(",", sort keys %rows) =~ s/(\d+)/$1 + 1/ger;
}
