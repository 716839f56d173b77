# What every git goal must pass. Two commits can each pass it, and fail it together.
for broken in ./*.broken; do test ! -e "$broken" || exit 1; done
for left in ./*.left; do test ! -e "${left%left}right" || exit 1; done
! grep -qs '^<<<<<<<' ./*.note
