"""The history of a resource."""

from fastapi import APIRouter

router = APIRouter()
